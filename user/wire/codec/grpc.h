/* Cuts one direction of a gRPC call into messages, and inflates those that are compressed. */
#pragma once

#include "wire/codec/inflater.h"
#include "wire/codec/protobuf.h"

#define GRPC_PREFIX_BYTES 5

enum grpc_step {
	GRPC_WANTS_MORE,
	GRPC_MESSAGE, /* a message ends with the bytes just consumed */
	GRPC_SKIPPED, /* the bytes were not part of a message that can be read */
};

/* Set the protobuf's handler and context, and the share, and leave the rest zero. */
struct grpc {
	struct protobuf protobuf;
	struct share *share;
	/* After an error; clear it at each DATA frame, where a message may begin. */
	bool is_skipping;
	uint8_t prefix[GRPC_PREFIX_BYTES];
	size_t prefix_bytes; /* 0 between messages */
	uint32_t length, left_bytes;
	struct inflater *inflater;
};

/* Consumes bytes and advances *at, as far as the end of one message. */
enum grpc_step grpc_read(struct grpc *grpc, const char **at, const char *end);
/* Forgets the current message, and frees its memory. */
void grpc_reset(struct grpc *grpc);
