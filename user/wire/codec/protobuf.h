/* Walks a protobuf message of any size as it streams by, and keeps only the start of each field. */
#pragma once

#include "base/base.h"

#define MAX_FIELD_BYTES 256
#define MAX_PROTOBUF_DEPTH 6

/* A field's path is the numbers of the messages around it and then its own, one byte each. */
#define FIELD_IN(path, number) ((uint64_t)(path) << 8 | (number))

enum wire_type { WIRE_VARINT, WIRE_FIXED64, WIRE_LENGTH, WIRE_FIXED32 = 5 };

struct protobuf_field {
	uint64_t path;
	enum wire_type type;
	uint32_t varints;  /* how many the bytes hold, if they are a packed list */
	uint64_t value;	   /* a number's value, or the length of bytes */
	size_t kept_bytes; /* 0 for a number */
	char bytes[MAX_FIELD_BYTES + 1];
};

struct protobuf_handler {
	/*
	 * Returns true to walk that field as a nested message. Otherwise, or if this is NULL, the
	 * field goes to take().
	 */
	bool (*enters)(void *context, uint64_t path);
	void (*take)(void *context, const struct protobuf_field *field);
	bool counts_varints; /* without this, a field's varints is 0 */
};

/* Set handler and context, and leave the rest zero. */
struct protobuf {
	const struct protobuf_handler *handler;
	void *context;
	enum { PROTOBUF_TAG, PROTOBUF_VARINT, PROTOBUF_LENGTH, PROTOBUF_BYTES } state;
	uint64_t offset, varint, field_end;
	unsigned int shift, depth;
	uint64_t path, ends[MAX_PROTOBUF_DEPTH]; /* of the messages that are open */
	struct protobuf_field field;
};

/* Returns false for bytes that are not protobuf. */
bool protobuf_feed(struct protobuf *protobuf, const char *data, size_t size);
/* Whether a message could end here. */
bool protobuf_is_whole(const struct protobuf *protobuf);
