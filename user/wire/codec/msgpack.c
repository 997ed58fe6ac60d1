/* MessagePack through libmpack, with a fast path for the commonest forms. */
#include "wire/codec/msgpack.h"

#include <endian.h>
#include <mpack.h>
#include <string.h>

#define MAX_TREE_DEPTH 64

enum { SHORT_MAP = 0x80, SHORT_ARRAY = 0x90, SHORT_STRING = 0xa0, NIL = 0xc0 };
enum { UINT8 = 0xcc, UINT16, UINT32 };

static const enum msgpack_type types[] = {
	[MPACK_TOKEN_NIL] = MSGPACK_NIL,      [MPACK_TOKEN_BOOLEAN] = MSGPACK_OTHER,
	[MPACK_TOKEN_UINT] = MSGPACK_INTEGER, [MPACK_TOKEN_SINT] = MSGPACK_INTEGER,
	[MPACK_TOKEN_FLOAT] = MSGPACK_FLOAT,  [MPACK_TOKEN_ARRAY] = MSGPACK_ARRAY,
	[MPACK_TOKEN_MAP] = MSGPACK_MAP,      [MPACK_TOKEN_BIN] = MSGPACK_OTHER,
	[MPACK_TOKEN_STR] = MSGPACK_STRING,   [MPACK_TOKEN_EXT] = MSGPACK_OTHER,
};

static __attribute__((noinline)) struct msgpack open_any(const char *data, size_t size)
{
	struct msgpack value = { .end = data + size };
	mpack_tokbuf_t reader;
	mpack_token_t token;

	mpack_tokbuf_init(&reader);
	if (!size || mpack_read(&reader, &data, &size, &token) != MPACK_OK)
		return (struct msgpack){};
	value.type = types[token.type];
	value.data = data;
	if (token.type == MPACK_TOKEN_UINT)
		value.integer = (int64_t)mpack_unpack_uint(token);
	else if (token.type == MPACK_TOKEN_SINT)
		value.integer = -1; /* no caller needs a negative number's value */
	else if (token.type == MPACK_TOKEN_BOOLEAN)
		value.integer = mpack_unpack_boolean(token);
	else if (token.type == MPACK_TOKEN_FLOAT)
		value.real = mpack_unpack_float_fast(token);
	else if (token.type > MPACK_TOKEN_CHUNK)
		value.size = token.length;
	return value.size <= size ? value : (struct msgpack){};
}

static uint32_t big_endian_32(const char *at)
{
	uint32_t number;

	memcpy(&number, at, sizeof(number));
	return be32toh(number);
}

/* Whether the first byte is the value's whole head, and as many bytes follow as it counts. */
static inline bool is_short_and_fits(const unsigned char *bytes, size_t size)
{
	if (!size || *bytes > NIL)
		return false;
	return *bytes == NIL || *bytes < SHORT_MAP ||
	       (*bytes & (*bytes < SHORT_STRING ? 0xfU : 0x1fU)) < size;
}

/* libmpack is slow to start on a value, so the forms that engines use most are decoded here. */
static inline __attribute__((always_inline)) struct msgpack open_at(const char *at, const char *end)
{
	const unsigned char *bytes = (const unsigned char *)at;
	size_t size = end - at;

	if (size < 32 && !is_short_and_fits(bytes, size)) /* any form below fits in 32 */
		return open_any(at, size);
	if (*bytes == NIL)
		return (struct msgpack){ MSGPACK_NIL, .data = at + 1, end };
	if (*bytes < SHORT_MAP)
		return (struct msgpack){ MSGPACK_INTEGER, .integer = *bytes, .data = at + 1, end };
	if (*bytes < SHORT_STRING)
		return (struct msgpack){ *bytes < SHORT_ARRAY ? MSGPACK_MAP : MSGPACK_ARRAY,
					 *bytes & 0xf, .data = at + 1, end };
	if (*bytes < NIL)
		return (struct msgpack){ MSGPACK_STRING, *bytes & 0x1f, .data = at + 1, end };
	if (*bytes == UINT16)
		return (struct msgpack){ MSGPACK_INTEGER, .integer = bytes[1] << 8 | bytes[2],
					 .data = at + 3, end };
	if (*bytes == UINT8)
		return (struct msgpack){ MSGPACK_INTEGER, .integer = bytes[1], .data = at + 2,
					 end };
	if (*bytes == UINT32)
		return (struct msgpack){ MSGPACK_INTEGER, .integer = big_endian_32(at + 1),
					 .data = at + 5, end };
	return open_any(at, size);
}

struct msgpack msgpack_open(const char *data, size_t size)
{
	return open_at(data, data + size);
}

/* Where the value ends, or NULL. It needs only a count and no stack, so any depth is safe. */
static inline const char *skip(struct msgpack value)
{
	for (uint64_t left = 1; value.type != MSGPACK_BAD;) {
		const char *at = value.data;

		if (value.type == MSGPACK_ARRAY)
			left += value.size;
		else if (value.type == MSGPACK_MAP)
			left += 2 * (uint64_t)value.size;
		else
			at += value.size;
		if (!--left)
			return at;
		value = open_at(at, value.end);
	}
	return NULL;
}

bool msgpack_is_whole(const char *data, size_t size)
{
	return size && skip(msgpack_open(data, size)) == data + size;
}

struct msgpack msgpack_first(struct msgpack container)
{
	if ((container.type != MSGPACK_ARRAY && container.type != MSGPACK_MAP) || !container.size)
		return (struct msgpack){};
	return msgpack_open(container.data, container.end - container.data);
}

struct msgpack msgpack_next(struct msgpack value)
{
	const char *at = skip(value);

	return at ? msgpack_open(at, value.end - at) : (struct msgpack){};
}

struct msgpack msgpack_items(struct msgpack array, struct msgpack *items, size_t count)
{
	const char *at = array.type == MSGPACK_ARRAY ? array.data : NULL;
	size_t i = 0;

	for (; at && i < array.size && i < count; i++) {
		/* Most fields of an engine's messages are nil. */
		if (at < array.end && (unsigned char)*at == NIL)
			items[i] = (struct msgpack){ MSGPACK_NIL, .data = ++at, array.end };
		else
			at = skip(items[i] = open_at(at, array.end));
	}
	for (size_t unread = i; unread < count; unread++)
		items[unread] = (struct msgpack){};
	return at ? msgpack_next((struct msgpack){ MSGPACK_ARRAY, array.size - i, .data = at,
						   array.end }) :
		    (struct msgpack){};
}

/* Most token ids take two bytes. */
const char *msgpack_read_integers(struct msgpack array, uint32_t *to)
{
	const char *at = array.data;

	for (const uint32_t *end = to + array.size; to < end; to++) {
		if (array.end - at >= 4 && (unsigned char)*at == UINT16) {
			*to = big_endian_32(at) >> 8 & UINT16_MAX;
			at += 3;
			continue;
		}

		struct msgpack item = open_at(at, array.end);

		if (item.type != MSGPACK_INTEGER)
			return NULL;
		*to = (uint32_t)item.integer;
		at = item.data;
	}
	return at;
}

void msgpack_members(struct msgpack map, const char *const *keys, struct msgpack *values,
		     size_t count)
{
	struct msgpack name = map.type == MSGPACK_MAP ? msgpack_first(map) : (struct msgpack){};
	size_t missing = count;

	memset(values, 0, count * sizeof(*values));
	for (uint32_t i = 0; i < map.size && name.type; i++) {
		struct msgpack value = msgpack_next(name);

		for (size_t key = 0; name.type == MSGPACK_STRING && key < count; key++) {
			if (values[key].type || name.size != strlen(keys[key]) ||
			    memcmp(name.data, keys[key], name.size) != 0)
				continue;
			values[key] = value;
			if (!--missing)
				return;
		}
		name = msgpack_next(value);
	}
}

struct msgpack msgpack_member(struct msgpack map, const char *key)
{
	struct msgpack value;

	msgpack_members(map, &key, &value, 1);
	return value;
}

static struct value value_of(struct tree *tree, struct msgpack head)
{
	switch (head.type) {
	case MSGPACK_BAD:
		return (struct value){};
	case MSGPACK_NIL:
		return (struct value){ VALUE_NONE };
	case MSGPACK_INTEGER:
		return (struct value){ VALUE_INTEGER, .integer = head.integer };
	case MSGPACK_FLOAT:
		return (struct value){ VALUE_FLOAT, .real = head.real };
	case MSGPACK_STRING:
		return (struct value){ VALUE_STRING, head.size, .data = head.data };
	case MSGPACK_ARRAY:
	case MSGPACK_MAP:
		return tree_new_node(tree, head.type == MSGPACK_MAP ? VALUE_MAP : VALUE_LIST);
	default:
		return (struct value){ head.size ? VALUE_BYTES : VALUE_OTHER, head.size,
				       .data = head.data };
	}
}

bool msgpack_read(struct tree *tree, const char *data, size_t size)
{
	struct {
		struct value container;
		uint64_t left;
	} open[MAX_TREE_DEPTH];
	const char *end = data + size;
	size_t depth = 0;

	do {
		struct msgpack head = msgpack_open(data, end - data);
		struct value value = value_of(tree, head);

		if (!value.type || depth == MAX_TREE_DEPTH ||
		    (depth && !tree_append(tree, open[depth - 1].container, &value, 1)))
			return false;
		if (depth)
			open[depth - 1].left--;
		else
			tree->root = value;
		data = head.data + (value.type < VALUE_LIST ? head.size : 0);
		if (value.type >= VALUE_LIST) {
			open[depth].container = value;
			open[depth++].left =
				(uint64_t)head.size * (value.type == VALUE_MAP ? 2 : 1);
		}
		while (depth && !open[depth - 1].left)
			depth--;
	} while (depth);
	return data == end;
}
