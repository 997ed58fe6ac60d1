/* Percentiles, and how sure a change in one is. Values are buffers of int64_t. */
#pragma once

#include "base/buffer.h"

/* Past this many requests, percentiles come from a uniform sample of that size. */
#define MAX_SAMPLES 131072

/* Keeps a uniform sample of up to most items. This one is the count-th. With one seed, a replay
 * draws the same. */
void reservoir_add(struct buffer *sample, const void *item, size_t size, int64_t count, size_t most,
		   unsigned short random[3]);

/* For qsort(). */
int ascending(const void *a, const void *b);
void sort_values(struct buffer *values);
/* Rounded up. */
size_t percent_of(size_t count, int percent);
/* By nearest rank, or UNKNOWN if there are none. */
int64_t percentile_of(const struct buffer *sorted, int percent);

/* Bounds the change in a percentile with 95% confidence. False if too few values lie beyond it. */
bool percentile_change(const struct buffer *sorted_before, const struct buffer *sorted_after,
		       int percent, int64_t *low, int64_t *high);
