/* Variable-length integers (LEB128), as in captures and protobuf. */
#pragma once

#include "base/buffer.h"

#define MAX_VARINT_BYTES 10

struct reader {
	const unsigned char *at, *end;
	bool bad; /* the data was malformed */
};

static inline void put_varint(struct buffer *to, uint64_t value)
{
	if (to->capacity - to->size < MAX_VARINT_BYTES)
		buffer_reserve(to, MAX_VARINT_BYTES);

	char *at = to->data + to->size;

	for (; value >= 0x80; value >>= 7)
		*at++ = (char)(value | 0x80);
	*at++ = (char)value;
	to->size = at - to->data;
}

/* Zigzag plus one, which wraps UNKNOWN to a single zero byte. */
static inline void put_signed(struct buffer *to, int64_t value)
{
	put_varint(to, ((uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0)) + 1);
}

/* Returns 0 past the end, so a field that an older release did not write reads as UNKNOWN. */
static inline uint64_t get_varint(struct reader *from)
{
	uint64_t value = 0;

	if (from->at == from->end)
		return 0;
	if (*from->at < 0x80)
		return *from->at++;
	for (int i = 0; i < MAX_VARINT_BYTES && from->at < from->end; i++) {
		value |= (uint64_t)(*from->at & 0x7f) << 7 * i;
		if (*from->at++ < 0x80)
			return value;
	}
	from->bad = true;
	return 0;
}

static inline int64_t get_signed(struct reader *from)
{
	uint64_t zigzag = get_varint(from) - 1;

	return (int64_t)(zigzag >> 1 ^ (zigzag & 1 ? UINT64_MAX : 0));
}
