/* The names of the kinds of miss, and sums over one request's misses. */
#include "timeline/cache/miss.h"

const char *const miss_names[MISS_KINDS] = {
	[MISS_COLD] = "cold",
	[MISS_DIVERGED] = "diverged",
	[MISS_EVICTED] = "evicted",
	[MISS_IN_FLIGHT] = "in_flight",
	[MISS_DISABLED] = "disabled",
	[MISS_OTHER_REPLICA] = "other_replica",
	[MISS_OTHER_RANK] = "other_rank",
	[MISS_UNEXPLAINED] = "unexplained",
	[MISS_UNKNOWN] = "unknown",
};

int32_t cache_miss_avoidable_tokens(const struct cache_miss *miss)
{
	int32_t sum = 0;

	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		sum += miss_is_avoidable(kind) ? miss->tokens[kind] : 0;
	return sum;
}

enum miss_kind cache_miss_largest(const struct cache_miss *miss)
{
	enum miss_kind largest = MISS_NONE;

	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		if (miss_is_avoidable(kind) && miss->tokens[kind] > miss->tokens[largest])
			largest = kind;
	return largest;
}

int32_t reuses_cached_tokens(const struct reuse reuses[MAX_REUSES], int32_t cached,
			     double cache_tokens)
{
	int32_t from = 0;

	for (size_t i = 0; i < MAX_REUSES && reuses[i].until; from = reuses[i++].until) {
		double kept = MAX(cache_tokens - reuses[i].distance, 0);

		if (kept < reuses[i].until - from)
			return from + (int32_t)kept;
	}
	/* What was cached beyond the known stretches is from before the trace. */
	return MAX(from, cached);
}
