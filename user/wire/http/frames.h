/*
 * Cuts one direction of HTTP/2 into frames.
 *
 * On a connection that is joined midway, it first searches for a read or write that starts with a
 * "usual" frame header: a known type, known flags and a client's stream id. The next few frames
 * must be usual too. After that a frame need only be valid.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/base.h"

#define FRAME_HEADER_BYTES 9
/* This many usual frames in a row do not come by chance. */
#define CONFIRMING_FRAMES 4

struct frame {
	uint32_t length, stream;
	uint8_t type, flags;
	uint32_t named_stream; /* in a GOAWAY, the last stream that will be answered */
};

enum frame_step {
	FRAME_WANTS_MORE,
	FRAME_STARTS,  /* the next byte is a frame's first */
	FRAME_BEGUN,   /* the frame's header has been read */
	FRAME_CONTENT, /* the bytes just consumed are part of a body or a header block */
	FRAME_PASSED,  /* the bytes just consumed are padding or another field of the frame */
	FRAME_ENDED,
	FRAME_SKIPPED, /* still searching, and these bytes do not begin with a frame */
	FRAME_INVALID,
};

/* All zeros means at the start of a frame. Set is_searching to join midway. */
struct frames {
	bool is_searching;
	int unconfirmed_frames; /* frames that must still be usual, and not only valid */
	struct frame frame;
	enum { IN_NOTHING, IN_HEADER, IN_PAYLOAD } state;
	uint8_t header[FRAME_HEADER_BYTES];
	uint32_t taken_bytes, padding_bytes;
};

/* True if the bytes begin with the header of a frame that is usual in mid-connection. */
bool frames_could_start(const char *data, size_t size);
/* Consumes bytes and advances *at. Call it until it returns FRAME_WANTS_MORE or FRAME_INVALID. */
enum frame_step frames_next(struct frames *frames, const char **at, const char *end);
