/* One direction's header blocks, inflated by nghttp2 into heads. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "wire/budget.h"
#include "wire/http/headers.h"

/* The largest table that a sender may ask for. Past it, it is read as if joined midway. */
#define MAX_HPACK_TABLE_BYTES (64 * KIB)

/* Starting again is slow. So after this many blocks that do not inflate, one in 64 is tried. */
#define MAX_HPACK_FAILURES 16
#define BLOCKS_PER_FAILURE 64

/* Set the share, and missed_earlier if earlier blocks were missed. */
struct hpack {
	struct share *share;
	int penalty_blocks;
	nghttp2_mem memory;
	nghttp2_hd_inflater *inflater;
	bool missed_earlier, has_failed;
};

/* A header that cannot be known is left out, and sets the head's has_gaps. */
void hpack_feed(struct hpack *hpack, struct head *head, const char *data, size_t size);
void hpack_end_block(struct hpack *hpack, struct head *head);
void hpack_free(struct hpack *hpack);
