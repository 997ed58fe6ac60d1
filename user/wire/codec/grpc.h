/* Cuts one direction of a gRPC call into messages, and inflates those that are compressed. */
#pragma once

#include "wire/codec/inflater.h"
#include "wire/codec/protobuf.h"

#define GRPC_PREFIX_BYTES 5

enum grpc_step {
	GRPC_WANTS_MORE,
	GRPC_MESSAGE, /* one ends with the bytes just passed */
	GRPC_SKIPPED, /* they were not of a message that can be read */
};

/* Set the protobuf's handler and context, and the share, and leave the rest zero. */
struct grpc {
	struct protobuf protobuf;
	struct share *share;
	bool is_skipping; /* clear it where a DATA frame begins, since a message may too */
	uint8_t prefix[GRPC_PREFIX_BYTES];
	size_t prefix_bytes; /* 0 between messages */
	uint32_t length, left_bytes;
	struct inflater *inflater;
};

/* Passes over what *at points to, as far as the end of a message. */
enum grpc_step grpc_read(struct grpc *grpc, const char **at, const char *end);
/* Forgets the message that it is in, and frees what it holds. */
void grpc_reset(struct grpc *grpc);
