/*
 * Sums up why a run's prompt tokens were not cached, and finds the hit rate that a larger cache
 * would give: the hits that there were, and the evicted tokens whose reuse distance it would have
 * covered.
 */
#pragma once

#include "timeline/record.h"

#define BINS_PER_DOUBLING 32
#define DISTANCE_BINS (31 * BINS_PER_DOUBLING)
#define MAX_LARGER_CACHES 3

struct miss_total {
	int64_t requests, tokens;
	double us;
};

/* Of the requests whose prompts were compared. All zeros is empty. */
struct cache_totals {
	int64_t requests, estimates, new_salts;
	int64_t prompt_tokens, cached_tokens;
	int64_t cache_tokens; /* the size of one cache, or 0 if that is not known */
	struct miss_total misses[MISS_KINDS];
	/* The token at which prompts diverged, if most did so at one: Boyer and Moore's vote. */
	int64_t diverged_at_token, diverged_lead;
	double evicted_by_distance[DISTANCE_BINS];
};

struct larger_cache {
	int64_t tokens;
	double times; /* the size that the cache had, or NAN */
	double hit_share;
};

void cache_totals_add(struct cache_totals *totals, const struct record *record);
/* Whether some prompt repeated another. If none did, there is little to say. */
bool cache_totals_are_notable(const struct cache_totals *totals);
double cache_totals_hit_share(const struct cache_totals *totals);
/*
 * Gives caches of twice and four times the size, if that is known, and the least that would have
 * kept nearly all that was evicted. They are in order of size. Returns how many there are.
 */
size_t cache_totals_larger(const struct cache_totals *totals,
			   struct larger_cache larger[MAX_LARGER_CACHES]);
/* UNKNOWN unless most of the prompts that diverged did so at the same token. */
int64_t cache_totals_diverged_at(const struct cache_totals *totals);
