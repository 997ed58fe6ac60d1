/* Cuts one direction of HTTP/2 into frames, and finds where they begin if it was joined midway. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/base.h"

#define FRAME_HEADER_BYTES 9
/* This many in a row, each as a real sender writes it, do not come by chance. */
#define CONFIRMING_FRAMES 4

struct frame {
	uint32_t length, stream;
	uint8_t type, flags;
	uint32_t named_stream; /* of a GOAWAY, the last that will be answered */
};

enum frame_step {
	FRAME_WANTS_MORE,
	FRAME_STARTS,  /* the next byte is a frame's first */
	FRAME_BEGUN,   /* its header is whole */
	FRAME_CONTENT, /* the bytes just passed are of a body or a header block */
	FRAME_PASSED,  /* they are padding, or the like */
	FRAME_ENDED,
	FRAME_SKIPPED, /* the bytes do not begin with a frame, and none has been found yet */
	FRAME_INVALID,
};

/* All zeros at a frame's start. */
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
/* Passes over what *at points to. Call it until FRAME_WANTS_MORE, or FRAME_INVALID. */
enum frame_step frames_next(struct frames *frames, const char **at, const char *end);
