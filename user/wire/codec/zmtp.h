/*
 * Cuts one direction of a ZeroMQ connection (ZMTP) into messages, starting at any byte.
 *
 * An engine's connections are usually older than the trace, and ZMTP has no marker between
 * messages. So to join a stream, each byte in turn is tried as the start of a frame, and the
 * handler is asked whether the body is a message that it knows. The first yes fixes the boundaries.
 * After an invalid frame the search starts again.
 */
#pragma once

#include "base/buffer.h"

#define MAX_ZMTP_BODY_BYTES (64 * MIB)
/* The largest message that is considered when searching for a boundary. */
#define MAX_ZMTP_JOIN_BYTES (8 * MIB)
/* The largest frame that is given as an attachment, and the largest body that may have one. */
#define MAX_ZMTP_ATTACHMENT_BYTES (4 * MIB)
/* How many bytes of a possible message the handler is shown first. */
#define ZMTP_GLIMPSE_BYTES 8

/*
 * A message's body, which may follow a one-byte frame that tags it. The frame after the body is its
 * attachment, and any later frames are skipped.
 */
struct zmtp_message {
	int tag; /* or -1 if it has none */
	const char *body;
	size_t size;
	int64_t time_ns; /* when its first byte was seen */
};

struct zmtp_handler {
	/*
	 * Asked during the search: is this a message of a known protocol? It is called first with
	 * ZMTP_GLIMPSE_BYTES of the body and then, if it returned true, with the whole body.
	 */
	bool (*recognise)(void *context, const struct zmtp_message *message, bool whole);
	void (*take)(void *context, const struct zmtp_message *message);
	/* Gives a message again, once its attachment has come. Only with wants_attachments. */
	void (*take_attachment)(void *context, const struct zmtp_message *message, const char *data,
				size_t size);
	/* A message was too large to keep, or the boundaries were lost. */
	void (*missed)(void *context, int64_t time_ns);
};

/* Set handler and context, and leave the rest zero. */
struct zmtp {
	const struct zmtp_handler *handler;
	void *context;
	bool wants_attachments; /* the handler may set this at any time */
	bool joined;		/* the boundaries are known */

	struct buffer pending;
	int64_t pending_since_ns;
	uint64_t skip_bytes;
	bool in_extra_frames; /* the next frame belongs to a message that was already delivered */
	struct zmtp_message awaiting; /* the message whose attachment is next; its body is a copy */
};

void zmtp_feed(struct zmtp *stream, const char *data, size_t size, int64_t time_ns);
/* Forgets the boundaries and frees the memory. The stream can be fed again. */
void zmtp_reset(struct zmtp *stream);
