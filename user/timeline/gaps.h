/*
 * The gaps between a stream's tokens, in fixed memory. A stall is a gap of at least 100 ms, and
 * five times the stream's median gap.
 */
#pragma once

#include "base/base.h"

#define GAP_BUCKETS 8

/* All zeros is empty. Each bucket's gaps are up to twice as long as those of the one before. */
struct gaps {
	int64_t sums_ns[GAP_BUCKETS];
	uint32_t counts[GAP_BUCKETS];
};

void gaps_add(struct gaps *gaps, int64_t gap_ns);
/* The shortest gap that is a stall, or UNKNOWN if there are too few gaps to say what is usual. */
int64_t gaps_least_stall_ns(const struct gaps *gaps);
/* The summed length of the stalls, or UNKNOWN. */
int64_t gaps_stalled_ns(const struct gaps *gaps);
