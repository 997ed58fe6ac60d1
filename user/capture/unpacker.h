/*
 * Inflates a capture's stream and decodes it, one batch of events at a time. In a long regular
 * file, a thread unpacks the next batch while the caller works on the last one. Nothing here logs.
 */
#pragma once

#include <zlib.h>

#include "base/buffer.h"
#include "capture/event.h"

/* What comes after the events of a batch. */
enum sequel {
	SEQUEL_MORE,
	SEQUEL_END,
	SEQUEL_CUT,	   /* the file ends before the stream does */
	SEQUEL_EXTRA_DATA, /* the file goes on after the stream */
	SEQUEL_DAMAGE,
	SEQUEL_READ_ERROR,
};

struct event_batch {
	struct buffer events; /* struct event; one of an unknown kind has kind 0 */
	enum sequel sequel;
	int error; /* the errno of SEQUEL_READ_ERROR */

	struct buffer bytes; /* the events point into these */
	size_t decoded_bytes;
};

struct unpacker;

/* The file stands at the start of the stream, and must outlive the unpacker. */
struct unpacker *unpacker_new(gzFile file, bool is_regular);
void unpacker_free(struct unpacker *unpacker);
/* The batch lasts until the next call, which may be made only after SEQUEL_MORE. */
const struct event_batch *unpacker_next(struct unpacker *unpacker);
