/* Totals of each kind of miss, and a histogram of the evicted tokens' reuse distances. */
#include "analysis/cache.h"

#include <math.h>

#define NEARLY_ALL 0.98
/* Repeats are worth a section of the report once they are this share of the prompt tokens. */
#define NOTABLE_SHARE 0.02

static double bin_start(size_t bin)
{
	return bin ? exp2((double)bin / BINS_PER_DOUBLING) : 0;
}

/* Each token of a stretch is one further away than the token before it. */
static void add_distances(struct cache_totals *totals, double from, double until)
{
	for (size_t bin = (size_t)(log2(MAX(from, 1)) * BINS_PER_DOUBLING);
	     bin < DISTANCE_BINS && from < until; bin++) {
		double end = MIN(bin_start(bin + 1), until);

		totals->evicted_by_distance[bin] += MAX(end - from, 0);
		from = MAX(from, end);
	}
}

static void add_evicted(struct cache_totals *totals, const struct cache_miss *miss)
{
	int32_t from = 0;

	for (const struct reuse *reuse = miss->reuses;
	     reuse < miss->reuses + MAX_REUSES && reuse->until; from = reuse++->until)
		if (reuse->until > miss->cached)
			add_distances(totals, (double)reuse->distance + MAX(miss->cached - from, 0),
				      (double)reuse->distance + reuse->until - from);
}

static void vote_on_divergence(struct cache_totals *totals, int64_t token)
{
	if (!totals->diverged_lead)
		totals->diverged_at_token = token;
	totals->diverged_lead += token == totals->diverged_at_token ? 1 : -1;
}

void cache_totals_add(struct cache_totals *totals, const struct record *record)
{
	const struct cache_miss *miss = &record->miss;

	if (!miss->is_compared)
		return;
	totals->requests++;
	totals->estimates += miss->is_estimate;
	totals->new_salts += miss->has_new_salt;
	totals->prompt_tokens += record->number[F_PROMPT_TOKENS];
	totals->cached_tokens += record->number[F_CACHED_TOKENS];
	totals->cache_tokens = miss->cache_tokens ?: totals->cache_tokens;
	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++) {
		totals->misses[kind].requests += miss->tokens[kind] > 0;
		totals->misses[kind].tokens += miss->tokens[kind];
		totals->misses[kind].us += miss->tokens[kind] * miss->us_per_token;
	}
	if (miss->tokens[MISS_EVICTED])
		add_evicted(totals, miss);
	if (known(record->number[F_DIVERGED_AT_TOKEN]))
		vote_on_divergence(totals, record->number[F_DIVERGED_AT_TOKEN]);
}

bool cache_totals_are_notable(const struct cache_totals *totals)
{
	int64_t avoidable = 0;

	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		avoidable += miss_is_avoidable(kind) ? totals->misses[kind].tokens : 0;
	return (double)avoidable > NOTABLE_SHARE * (double)totals->prompt_tokens ||
	       2 * totals->new_salts > MAX(totals->requests, 2);
}

double cache_totals_hit_share(const struct cache_totals *totals)
{
	return (double)totals->cached_tokens / (double)totals->prompt_tokens;
}

static double evicted_within(const struct cache_totals *totals, double tokens)
{
	double sum = 0;

	for (size_t bin = 0; bin < DISTANCE_BINS && bin_start(bin) < tokens; bin++)
		sum += totals->evicted_by_distance[bin] *
		       MIN((tokens - bin_start(bin)) / (bin_start(bin + 1) - bin_start(bin)), 1);
	return sum;
}

static struct larger_cache cache_of(const struct cache_totals *totals, double tokens)
{
	return (struct larger_cache){
		llround(tokens), totals->cache_tokens ? tokens / (double)totals->cache_tokens : NAN,
		cache_totals_hit_share(totals) +
			evicted_within(totals, tokens) / (double)totals->prompt_tokens
	};
}

size_t cache_totals_larger(const struct cache_totals *totals,
			   struct larger_cache larger[MAX_LARGER_CACHES])
{
	double evicted = evicted_within(totals, INFINITY), kept = 0;
	size_t count = 0, bin = 0;

	for (int64_t times = 2; totals->cache_tokens && times <= 4; times *= 2)
		larger[count++] = cache_of(totals, (double)(times * totals->cache_tokens));
	while (bin < DISTANCE_BINS && kept < NEARLY_ALL * evicted)
		kept += totals->evicted_by_distance[bin++];
	if (bin_start(bin) <= (double)totals->cache_tokens)
		return count;

	size_t at = count++;

	for (; at && (double)larger[at - 1].tokens > bin_start(bin); at--)
		larger[at] = larger[at - 1];
	larger[at] = cache_of(totals, bin_start(bin));
	return count;
}

int64_t cache_totals_diverged_at(const struct cache_totals *totals)
{
	/* A lead of a third of the votes leaves little doubt of a majority. */
	return totals->diverged_lead &&
			       3 * totals->diverged_lead >= totals->misses[MISS_DIVERGED].requests ?
		       totals->diverged_at_token :
		       UNKNOWN;
}
