/* One direction of a ZeroMQ connection, joined at any byte: from its bytes to its messages. */
#pragma once

#include "base/buffer.h"

#define MAX_ZMTP_BODY_BYTES (64 * MIB)
/* The largest message on which a stream can be joined. */
#define MAX_ZMTP_JOIN_BYTES (8 * MIB)
/* How much of a body the first look at a possible message gets, unless the body is shorter. */
#define ZMTP_GLIMPSE_BYTES 8

/* A body, perhaps after a one-byte frame that tags it. Frames after the body are passed over. */
struct zmtp_message {
	int tag; /* or -1 */
	const char *body;
	size_t size;
	int64_t time_ns; /* at which its first byte was seen */
};

struct zmtp_handler {
	/*
	 * While the frame boundaries are unknown: is this a message of a known protocol? It is
	 * asked first with a glimpse of the body, and then, if it said yes, with the whole.
	 */
	bool (*recognise)(void *context, const struct zmtp_message *message, bool whole);
	void (*take)(void *context, const struct zmtp_message *message);
	/* A message was too large to keep, or the boundaries were lost. */
	void (*missed)(void *context, int64_t time_ns);
};

/* Set the first two, and leave the rest zero. */
struct zmtp {
	const struct zmtp_handler *handler;
	void *context;
	bool joined;

	struct buffer pending;
	int64_t pending_since_ns;
	uint64_t skip_bytes;
	bool in_extra_frames; /* the next frame belongs to a message that was already given */
};

void zmtp_feed(struct zmtp *stream, const char *data, size_t size, int64_t time_ns);
/* Forgets the boundaries and frees the memory. The stream can be fed again. */
void zmtp_reset(struct zmtp *stream);
