/* Sampling, percentiles and their confidence intervals. */
#include "analysis/statistics.h"

#include <stdlib.h>
#include <string.h>

#define DRAWS 4000
#define TAIL_DRAWS (DRAWS / 40)
/* With fewer values above a percentile, its true value too often lies above them all. */
#define LEAST_BEYOND 4

int64_t reservoir_slot(size_t kept, int64_t count, size_t most, unsigned short random[3])
{
	if (kept < most && (int64_t)kept + 1 == count)
		return (int64_t)kept;

	int64_t slot = (int64_t)(erand48(random) * (double)count);

	return slot < (int64_t)kept ? slot : UNKNOWN;
}

void reservoir_add(struct buffer *sample, const void *item, size_t size, int64_t count, size_t most,
		   unsigned short random[3])
{
	int64_t slot = reservoir_slot(sample->size / size, count, most, random);

	if (slot == (int64_t)(sample->size / size))
		buffer_append(sample, item, size);
	else if (known(slot))
		memcpy(sample->data + slot * size, item, size);
}

int ascending(const void *a, const void *b)
{
	int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;

	return (left > right) - (left < right);
}

void sort_values(struct buffer *values)
{
	if (values->size)
		qsort(values->data, ITEM_COUNT(int64_t, values), sizeof(int64_t), ascending);
}

size_t percent_of(size_t count, int percent)
{
	return (count * percent + 99) / 100;
}

int64_t percentile_of(const struct buffer *sorted, int percent)
{
	size_t count = ITEM_COUNT(int64_t, sorted);

	return count ? ((const int64_t *)sorted->data)[percent_of(count, percent) - 1] : UNKNOWN;
}

/* The sum of twelve uniform values, less 6, is close to a standard normal value. */
static double draw_normal(unsigned short random[3])
{
	double sum = -6;

	for (int i = 0; i < 12; i++)
		sum += erand48(random);
	return sum;
}

/*
 * The percentile of one bootstrap resample. Its rank in the original values is nearly normal, so
 * only the rank is drawn, and not the whole resample.
 */
static int64_t draw_percentile(const struct buffer *sorted, int percent, unsigned short random[3])
{
	size_t values = ITEM_COUNT(int64_t, sorted);
	double count = (double)values, share = percent / 100.0;
	double rank =
		count * share + __builtin_sqrt(count * share * (1 - share)) * draw_normal(random);

	return ((const int64_t *)sorted->data)[(size_t)MIN(MAX(rank, 0), count - 1)];
}

bool percentile_change(const struct buffer *sorted_before, const struct buffer *sorted_after,
		       int percent, int64_t *low, int64_t *high)
{
	size_t fewest = MIN(ITEM_COUNT(int64_t, sorted_before), ITEM_COUNT(int64_t, sorted_after));
	unsigned short random[3] = { 1, 2, 3 };
	int64_t changes[DRAWS];

	if (fewest - percent_of(fewest, percent) < LEAST_BEYOND)
		return false;
	for (size_t i = 0; i < DRAWS; i++) {
		changes[i] = draw_percentile(sorted_after, percent, random);
		changes[i] -= draw_percentile(sorted_before, percent, random);
	}
	qsort(changes, DRAWS, sizeof(*changes), ascending);
	*low = changes[TAIL_DRAWS];
	*high = changes[DRAWS - 1 - TAIL_DRAWS];
	return true;
}
