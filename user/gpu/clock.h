/*
 * From CUPTI's clock to the host's, by pairs of readings. CUPTI's is the wall clock, which can be
 * stepped, unless another library has made it count cycles. All zeros has no readings.
 */
#pragma once

#include "base/base.h"

#define CLOCK_READINGS 512

struct gpu_clock {
	uint64_t count;
	struct reading {
		int64_t cupti_ns, host_ns;
		double rate;	/* host time for each of CUPTI's units, since the reading before */
		bool is_steady; /* that rate was to be expected */
	} readings[CLOCK_READINGS];
};

/* Returns false if the clock has jumped since the last reading. */
bool gpu_clock_add(struct gpu_clock *clock, int64_t cupti_ns, int64_t host_ns);
/* The host's time at the last reading, or UNKNOWN. */
int64_t gpu_clock_last_ns(const struct gpu_clock *clock);
/* The reading for work launched at that time, or NULL. */
const struct reading *gpu_clock_reading(const struct gpu_clock *clock, int64_t host_ns);
/* UNKNOWN if it is far from the reading. */
int64_t reading_to_host_ns(const struct reading *reading, int64_t cupti_ns);
