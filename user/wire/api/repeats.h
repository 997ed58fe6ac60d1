/*
 * Tells how much of a request's body an earlier one began with too, which is what a prefix cache
 * could have saved. It keeps only checksums, in memory, and only that count leaves it.
 */
#pragma once

#include "base/base.h"

#define REPEAT_SLOTS 65536

/* All zeros. A checksum is forgotten when another takes its slot. */
struct repeats {
	uint32_t checksums[REPEAT_SLOTS];
};

/* All zeros before a body. */
struct repeat {
	uint32_t checksum;
	int64_t bytes, next_check, repeated_bytes;
};

/* repeated_bytes is at most an eighth too low. */
void repeat_feed(struct repeats *repeats, struct repeat *repeat, const char *data, size_t size);
