/*
 * Converts CUPTI's times to the host's clock, from readings that the agent takes of both at once.
 * CUPTI normally uses the wall clock, which can jump. Another library can also make it count
 * cycles, so the rate is measured too. All zeros has no readings.
 */
#pragma once

#include "base/base.h"

#define CLOCK_READINGS 512

struct gpu_clock {
	uint64_t count;
	struct reading {
		int64_t cupti_ns, host_ns;
		double rate;	/* host time for each of CUPTI's units, since the reading before */
		bool is_steady; /* the clock did not jump since the reading before */
	} readings[CLOCK_READINGS];
};

/* Returns false if the clock has jumped since the last reading. */
bool gpu_clock_add(struct gpu_clock *clock, int64_t cupti_ns, int64_t host_ns);
/* The host's time at the last reading, or UNKNOWN. */
int64_t gpu_clock_last_ns(const struct gpu_clock *clock);
/*
 * The reading to use for work launched at that time: the first steady reading after it, or else the
 * last steady reading. NULL if there is none.
 */
const struct reading *gpu_clock_reading(const struct gpu_clock *clock, int64_t host_ns);
/* Returns UNKNOWN if `reading` is NULL, or the time is far from it. */
int64_t reading_to_host_ns(const struct reading *reading, int64_t cupti_ns);
