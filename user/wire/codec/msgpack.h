/* Reads MessagePack, either in place with no allocation, or into a tree. */
#pragma once

#include "wire/codec/value.h"

enum msgpack_type {
	MSGPACK_BAD, /* malformed, cut short, or not there */
	MSGPACK_NIL,
	MSGPACK_INTEGER,
	MSGPACK_FLOAT,
	MSGPACK_STRING,
	MSGPACK_ARRAY,
	MSGPACK_MAP,
	MSGPACK_OTHER,
};

struct msgpack {
	enum msgpack_type type;
	uint32_t size; /* a string's bytes, an array's items or a map's pairs */
	union {
		int64_t integer;
		double real;
	};
	const char *data; /* where the bytes, items or pairs begin */
	const char *end;  /* of the whole message */
};

/* Reads the head of the first value. */
struct msgpack msgpack_open(const char *data, size_t size);
/* True if the bytes are one well-formed value and nothing more. */
bool msgpack_is_whole(const char *data, size_t size);

/* The first item of an array, or the first key of a map. */
struct msgpack msgpack_first(struct msgpack container);
/* The value that follows this one and its contents. The caller must count a container's items. */
struct msgpack msgpack_next(struct msgpack value);
/*
 * Fills items with an array's first items, and with MSGPACK_BAD past its end. Returns the value
 * after the array.
 */
struct msgpack msgpack_items(struct msgpack array, struct msgpack *items, size_t count);
/*
 * Fills `to` with the low 32 bits of each item of an array, and returns where the array ends. NULL
 * unless they are all integers.
 */
const char *msgpack_read_integers(struct msgpack array, uint32_t *to);
struct msgpack msgpack_member(struct msgpack map, const char *key);
/* As msgpack_member(), for several keys in one pass. */
void msgpack_members(struct msgpack map, const char *const *keys, struct msgpack *values,
		     size_t count);

static inline bool msgpack_is_true(struct msgpack value)
{
	return value.type == MSGPACK_OTHER && value.integer == 1;
}

/* False unless the bytes are one value that fits in a tree. Free the tree in both cases. */
bool msgpack_read(struct tree *tree, const char *data, size_t size);
