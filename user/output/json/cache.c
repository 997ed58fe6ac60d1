/* Why a run's prompt tokens were not cached, and what a larger cache would give, as JSON. */
#include <math.h>

#include "output/json/objects.h"

static void put_misses(struct json *json, const struct cache_totals *totals)
{
	json_begin_object(json, "misses");
	for (enum miss_kind kind = MISS_NONE + 1; kind < MISS_KINDS; kind++) {
		const struct miss_total *miss = &totals->misses[kind];

		json_begin_object(json, miss_names[kind]);
		json_count(json, "requests", miss->requests);
		json_count(json, "tokens", miss->tokens);
		json_duration(json, "cost_ms",
			      miss->us > 0 || !miss->tokens ? llround(miss->us) : UNKNOWN);
		json_end(json);
	}
	json_end(json);
}

void json_put_cache(struct json *json, const char *key, const struct cache_totals *totals)
{
	struct larger_cache larger[MAX_LARGER_CACHES];

	if (!totals->requests) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	json_count(json, "requests", totals->requests);
	json_count(json, "estimates", totals->estimates);
	json_count(json, "prompt_tokens", totals->prompt_tokens);
	json_real(json, "hit_share", cache_totals_hit_share(totals));
	put_misses(json, totals);
	json_count(json, "diverged_at_token", cache_totals_diverged_at(totals));
	json_count(json, "new_salts", totals->new_salts);
	json_count(json, "cache_tokens", totals->cache_tokens ?: UNKNOWN);
	json_begin_array(json, "larger");
	for (size_t i = 0, count = cache_totals_larger(totals, larger); i < count; i++) {
		json_begin_object(json, NULL);
		json_count(json, "cache_tokens", larger[i].tokens);
		json_real(json, "times", larger[i].times);
		json_real(json, "hit_share", larger[i].hit_share);
		json_end(json);
	}
	json_end(json);
	json_end(json);
}
