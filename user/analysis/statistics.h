/* Percentiles, and confidence in a change of one. Values are buffers of int64_t. */
#pragma once

#include "base/buffer.h"

/* Past this many requests, percentiles come from a uniform sample of that size. */
#define MAX_SAMPLES 131072

/*
 * Keeps a uniform sample of up to `most` items. `count` is how many have been offered, with this
 * item. The same seed gives the same sample, so a replay does too.
 */
void reservoir_add(struct buffer *sample, const void *item, size_t size, int64_t count, size_t most,
		   unsigned short random[3]);
/* Where that item would go among the kept ones, which may be after the last; or UNKNOWN. */
int64_t reservoir_slot(size_t kept, int64_t count, size_t most, unsigned short random[3]);

/* Compares two int64_t, for qsort(). */
int ascending(const void *a, const void *b);
void sort_values(struct buffer *values);
/* That percentage of `count`, rounded up. */
size_t percent_of(size_t count, int percent);
/* By nearest rank, or UNKNOWN if there are none. */
int64_t percentile_of(const struct buffer *sorted, int percent);

/*
 * Gives a 95% confidence interval for the change in a percentile, by bootstrap. Returns false if
 * too few values lie above the percentile.
 */
bool percentile_change(const struct buffer *sorted_before, const struct buffer *sorted_after,
		       int percent, int64_t *low, int64_t *high);
