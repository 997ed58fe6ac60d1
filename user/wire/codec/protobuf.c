/* The state machine for protobuf's wire format. */
#include "wire/codec/protobuf.h"

#include <string.h>

static uint64_t room_bytes(const struct protobuf *protobuf)
{
	return (protobuf->depth ? protobuf->ends[protobuf->depth - 1] : INT32_MAX) -
	       protobuf->offset;
}

static void await_tag(struct protobuf *protobuf)
{
	protobuf->state = PROTOBUF_TAG;
	for (; protobuf->depth && !room_bytes(protobuf); protobuf->depth--)
		protobuf->path >>= 8;
}

static void end_field(struct protobuf *protobuf)
{
	protobuf->field.bytes[protobuf->field.kept_bytes] = '\0';
	protobuf->handler->take(protobuf->context, &protobuf->field);
	await_tag(protobuf);
}

static bool begin_bytes(struct protobuf *protobuf, uint64_t size)
{
	if (size > room_bytes(protobuf))
		return false;
	protobuf->field.value = size;
	protobuf->field_end = protobuf->offset + size;
	protobuf->state = PROTOBUF_BYTES;
	if (!size)
		end_field(protobuf);
	return true;
}

static bool take_tag(struct protobuf *protobuf, uint64_t tag)
{
	if (tag >> 3 == 0)
		return false;
	protobuf->field.path = FIELD_IN(protobuf->path, MIN(tag >> 3, UINT8_MAX));
	protobuf->field.type = tag & 7;
	protobuf->field.kept_bytes = protobuf->field.varints = 0;
	switch (tag & 7) {
	case WIRE_VARINT:
		protobuf->state = PROTOBUF_VARINT;
		return true;
	case WIRE_LENGTH:
		protobuf->state = PROTOBUF_LENGTH;
		return true;
	case WIRE_FIXED64:
		return begin_bytes(protobuf, 8);
	case WIRE_FIXED32:
		return begin_bytes(protobuf, 4);
	default:
		return false;
	}
}

static bool take_length(struct protobuf *protobuf, uint64_t size)
{
	if (size > room_bytes(protobuf) || protobuf->depth == MAX_PROTOBUF_DEPTH ||
	    !protobuf->handler->enters ||
	    !protobuf->handler->enters(protobuf->context, protobuf->field.path))
		return begin_bytes(protobuf, size);
	protobuf->ends[protobuf->depth++] = protobuf->offset + size;
	protobuf->path = protobuf->field.path;
	await_tag(protobuf);
	return true;
}

static bool take_varint_byte(struct protobuf *protobuf, uint8_t byte)
{
	if (protobuf->shift >= 64 || !room_bytes(protobuf))
		return false;

	uint64_t value = protobuf->varint | (uint64_t)(byte & 0x7f) << protobuf->shift;

	protobuf->offset++;
	protobuf->varint = byte & 0x80 ? value : 0;
	protobuf->shift = byte & 0x80 ? protobuf->shift + 7 : 0;
	if (byte & 0x80)
		return true;
	if (protobuf->state == PROTOBUF_TAG)
		return take_tag(protobuf, value);
	if (protobuf->state == PROTOBUF_LENGTH)
		return take_length(protobuf, value);
	protobuf->field.value = value;
	end_field(protobuf);
	return true;
}

bool protobuf_feed(struct protobuf *protobuf, const char *data, size_t size)
{
	struct protobuf_field *field = &protobuf->field;

	for (const char *at = data, *end = data + size; at < end;) {
		if (protobuf->state != PROTOBUF_BYTES) {
			if (!take_varint_byte(protobuf, *at++))
				return false;
			continue;
		}

		size_t taken = MIN((size_t)(end - at), protobuf->field_end - protobuf->offset);
		size_t kept = MIN(taken, MAX_FIELD_BYTES - field->kept_bytes);

		memcpy(field->bytes + field->kept_bytes, at, kept);
		field->kept_bytes += kept;
		for (size_t i = 0; protobuf->handler->counts_varints && i < taken; i++)
			field->varints += !(at[i] & 0x80);
		at += taken;
		protobuf->offset += taken;
		if (protobuf->offset == protobuf->field_end)
			end_field(protobuf);
	}
	return true;
}

bool protobuf_is_whole(const struct protobuf *protobuf)
{
	return protobuf->state == PROTOBUF_TAG && !protobuf->shift && !protobuf->depth;
}
