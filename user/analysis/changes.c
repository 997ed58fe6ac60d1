/* Compares the percentiles of two runs. */
#include "analysis/changes.h"

static void fill_rows(struct changes *changes, const struct population *before,
		      const struct population *after)
{
	struct buffer old = {}, new = {};

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		population_values(before, row, &old);
		population_values(after, row, &new);
		for (size_t i = 0; i < PERCENTILES; i++) {
			struct change *change = &changes->rows[row][i];

			*change = (struct change){ percentile_of(&old, percentiles[i]),
						   percentile_of(&new, percentiles[i]), UNKNOWN,
						   UNKNOWN };
			percentile_change(&old, &new, percentiles[i], &change->low_us,
					  &change->high_us);
		}
	}
	buffer_free(&old);
	buffer_free(&new);
}

bool changes_find(struct changes *changes, const struct summary *before,
		  const struct summary *after)
{
	const struct {
		const char *kind;
		const struct population *before, *after;
	} kinds[] = {
		{ "streamed", &before->streamed, &after->streamed },
		{ "not_streamed", &before->not_streamed, &after->not_streamed },
		{ "client", &before->client, &after->client },
	};
	size_t best = 0;

	for (size_t i = 1; i < ARRAY_SIZE(kinds); i++)
		if (MIN(kinds[i].before->count, kinds[i].after->count) >
		    MIN(kinds[best].before->count, kinds[best].after->count))
			best = i;
	*changes = (struct changes){ kinds[best].kind, kinds[best].before->count,
				     kinds[best].after->count };
	fill_rows(changes, kinds[best].before, kinds[best].after);
	return changes->before_count && changes->after_count;
}

bool change_is_sure(const struct change *change)
{
	return known(change->low_us) && (change->low_us > 0 || change->high_us < 0);
}
