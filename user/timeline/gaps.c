/* Keeps a histogram of gaps, and finds the stalls in it. */
#include "timeline/gaps.h"

#define LEAST_STALL_NS (100 * NS_PER_MS)
#define STALL_TIMES 5
#define LEAST_GAPS 3
/* Tokens that are closer together came from one step. */
#define SAME_STEP_NS NS_PER_MS

/* The third bucket ends at LEAST_STALL_NS, so for a quick stream the result is exact. */
static int64_t bucket_end_ns(size_t bucket)
{
	return LEAST_STALL_NS / 4 << bucket;
}

void gaps_add(struct gaps *gaps, int64_t gap_ns)
{
	size_t bucket = 0;

	if (gap_ns < SAME_STEP_NS)
		return;
	while (bucket + 1 < GAP_BUCKETS && gap_ns >= bucket_end_ns(bucket))
		bucket++;
	gaps->sums_ns[bucket] += gap_ns;
	gaps->counts[bucket]++;
}

int64_t gaps_least_stall_ns(const struct gaps *gaps)
{
	int64_t count = 0, shorter = 0;
	size_t median = 0;

	for (size_t bucket = 0; bucket < GAP_BUCKETS; bucket++)
		count += gaps->counts[bucket];
	if (count < LEAST_GAPS)
		return UNKNOWN;
	while (2 * (shorter += gaps->counts[median]) < count)
		median++;

	int64_t usual_ns =
		MIN(gaps->sums_ns[median] / gaps->counts[median], INT64_MAX / STALL_TIMES);

	return MAX(STALL_TIMES * usual_ns, LEAST_STALL_NS);
}

int64_t gaps_stalled_ns(const struct gaps *gaps)
{
	int64_t least_ns = gaps_least_stall_ns(gaps), stalled_ns = 0;

	if (!known(least_ns))
		return UNKNOWN;
	for (size_t bucket = 0; bucket < GAP_BUCKETS; bucket++)
		if (gaps->counts[bucket] &&
		    gaps->sums_ns[bucket] / gaps->counts[bucket] >= least_ns)
			stalled_ns += gaps->sums_ns[bucket];
	return stalled_ns;
}
