/*
 * Measures how long a prefix a request's body shares with an earlier body, which is what a prefix
 * cache could have saved.
 *
 * A running checksum of the body is taken at 512 bytes, and again each time the length has grown by
 * an eighth, up to 1 MiB. A checksum that is already in the table means that an earlier body began
 * with the same bytes. The checksums stay in memory, and only the length is reported.
 */
#pragma once

#include "base/base.h"

#define REPEAT_SLOTS 65536

/* The table for all bodies. Starts as all zeros. A new checksum evicts the one in its slot. */
struct repeats {
	uint32_t checksums[REPEAT_SLOTS];
};

/* The state for one body. Starts as all zeros. */
struct repeat {
	uint32_t checksum;
	int64_t bytes, next_check, repeated_bytes;
};

/* Updates repeat->repeated_bytes, which is too low by an eighth at most. */
void repeat_feed(struct repeats *repeats, struct repeat *repeat, const char *data, size_t size);
