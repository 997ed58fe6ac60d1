/* Writes the fields of protobuf messages. */
#pragma once

#include "capture/varint.h"
#include "tests/unit/unit.h"

static inline void put_number(struct buffer *to, int number, uint64_t value)
{
	put_varint(to, number << 3);
	put_varint(to, value);
}

static inline void put_bytes(struct buffer *to, int number, const char *data, size_t size)
{
	put_varint(to, number << 3 | 2);
	put_varint(to, size);
	buffer_append(to, data, size);
}

static inline void put_text(struct buffer *to, int number, const char *text)
{
	put_bytes(to, number, text, strlen(text));
}

/* Empties the inner message. */
static inline void put_message(struct buffer *to, int number, struct buffer *inner)
{
	put_bytes(to, number, inner->data ?: "", inner->size);
	buffer_free(inner);
}
