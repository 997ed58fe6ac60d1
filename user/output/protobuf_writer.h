/* Appends the fields of a protobuf message to a buffer, for Perfetto and OTLP. */
#pragma once

#include <endian.h>
#include <string.h>

#include "capture/varint.h"

enum wire_type { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES };

static inline void put_integer(struct buffer *to, unsigned int field, uint64_t value)
{
	put_varint(to, field << 3 | WIRE_VARINT);
	put_varint(to, value);
}

static inline void put_fixed(struct buffer *to, unsigned int field, uint64_t bits)
{
	put_varint(to, field << 3 | WIRE_FIXED64);
	buffer_append(to, &(uint64_t){ htole64(bits) }, sizeof(bits));
}

static inline void put_real(struct buffer *to, unsigned int field, double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	put_fixed(to, field, bits);
}

static inline void put_bytes(struct buffer *to, unsigned int field, const void *data, size_t size)
{
	put_varint(to, field << 3 | WIRE_BYTES);
	put_varint(to, size);
	buffer_append(to, data, size);
}
