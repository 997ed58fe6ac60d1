/*
 * Decodes one direction's HTTP/2 header blocks into heads, with nghttp2.
 *
 * HPACK refers to earlier headers by their index in a table, counted from the newest. If earlier
 * blocks were missed, the table is first filled with blank entries in place of the missed ones.
 * Every entry that the sender adds afterwards then has the right index, and a reference to a blank
 * entry is an unknown header. No real entry is smaller than a blank, so no entry leaves this table
 * before it leaves the sender's.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "wire/budget.h"
#include "wire/http/headers.h"

/* The largest table that a sender may ask for. With more, decoding restarts as if joined midway. */
#define MAX_HPACK_TABLE_BYTES (64 * KIB)

/*
 * Restarting after a block that does not decode is slow. So after MAX_HPACK_FAILURES such blocks in
 * quick succession, only one restart is allowed for each BLOCKS_PER_FAILURE blocks.
 */
#define MAX_HPACK_FAILURES 16
#define BLOCKS_PER_FAILURE 64

/* Set share, and missed_earlier if earlier blocks were missed. Leave the rest zero. */
struct hpack {
	struct share *share;
	int penalty_blocks; /* each failure adds BLOCKS_PER_FAILURE, and each block takes 1 off */
	nghttp2_mem memory;
	nghttp2_hd_inflater *inflater;
	bool missed_earlier, has_failed;
};

/* A header that cannot be decoded is left out, and sets the head's has_gaps. */
void hpack_feed(struct hpack *hpack, struct head *head, const char *data, size_t size);
void hpack_end_block(struct hpack *hpack, struct head *head);
void hpack_free(struct hpack *hpack);
