/* The section on the prefix cache: why tokens missed, and what a larger cache would give. */
#include <inttypes.h>
#include <math.h>

#include "output/text/cells.h"
#include "output/text/sections.h"

/* A size that adds less to the hit rate than this is not worth its words. */
#define LEAST_GAIN 0.005

static const char *const phrases[MISS_KINDS] = {
	[MISS_COLD] = "new to this trace",
	[MISS_DIVERGED] = "repeated, after a change",
	[MISS_EVICTED] = "cached before, and since removed",
	[MISS_IN_FLIGHT] = "held by a request that was still running",
	[MISS_DISABLED] = "repeated, with caching off",
	[MISS_OTHER_REPLICA] = "computed only on another replica",
	[MISS_OTHER_RANK] = "computed only on another rank",
	[MISS_UNEXPLAINED] = "repeated, and missed for no reason seen",
	[MISS_UNKNOWN] = "seen before, but perhaps never cached",
};

static void put_miss(FILE *file, const struct cache_totals *totals, enum miss_kind kind)
{
	const struct miss_total *miss = &totals->misses[kind];
	char cell[CELL_BYTES];

	fprintf(file, "  %-14s%9.0f%% %9" PRId64 " %9s   %s", miss_names[kind],
		100 * (double)miss->tokens / (double)totals->prompt_tokens, miss->requests,
		time_cell(cell,
			  miss->us > 0 ? llround(miss->us / (double)miss->requests) : UNKNOWN),
		phrases[kind]);
	if (kind == MISS_DIVERGED && known(cache_totals_diverged_at(totals)))
		fprintf(file, " at token %" PRId64, cache_totals_diverged_at(totals));
	fputc('\n', file);
}

static void put_larger(FILE *file, const struct cache_totals *totals)
{
	struct larger_cache larger[MAX_LARGER_CACHES];
	size_t count = cache_totals_larger(totals, larger);
	char text[SENTENCE_BYTES] = "";

	if (!count || larger[count - 1].hit_share <= cache_totals_hit_share(totals))
		return;
	while (count > 1 && larger[count - 1].hit_share - larger[count - 2].hit_share < LEAST_GAIN)
		count--;
	if (totals->cache_tokens)
		sentence_add(text, "The cache holds ~%" PRId64 " tokens. ", totals->cache_tokens);
	sentence_add(text, "The hit rate would be");
	for (size_t i = 0; i < count; i++) {
		sentence_add(text, "%s ~%.0f%% with ",
			     !i		   ? "" :
			     i + 1 < count ? "," :
					     " and",
			     100 * larger[i].hit_share);
		if (isnan(larger[i].times))
			sentence_add(text, "a cache of %" PRId64 " tokens", larger[i].tokens);
		else
			sentence_add(text, "%.*f times%s",
				     larger[i].times != floor(larger[i].times), larger[i].times,
				     i ? "" : " as many");
	}
	sentence_add(text, ".");
	put_words(file, 0, 0, text);
}

void table_cache(const struct output *output, const struct cache_totals *totals)
{
	FILE *file = output->file;

	if (!cache_totals_are_notable(totals))
		return;
	fprintf(file, "\n%s%-16s%10s %9s %9s%s\n", style(output, BOLD), "Prefix cache",
		totals->estimates ? "tokens ~" : "tokens", "requests", "ms each ~",
		style(output, PLAIN));
	fprintf(file, "  %-14s%9.0f%%\n", "hit", 100 * cache_totals_hit_share(totals));
	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		if (totals->misses[kind].tokens)
			put_miss(file, totals, kind);
	put_larger(file, totals);
	if (totals->new_salts > 1)
		fprintf(file,
			"%" PRId64 " of %" PRId64
			" requests had a cache salt that no earlier one had, and so could not hit.\n",
			totals->new_salts, totals->requests);
}
