/* Works out a run's load from its records. */
#include "analysis/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/statistics.h"

static void extend(struct extent *extent, int64_t value)
{
	if (!known(value))
		return;
	extent->least = extent->count ? MIN(extent->least, value) : value;
	extent->most = extent->count++ ? MAX(extent->most, value) : value;
	extent->sum += (double)value;
}

static void add_model(struct workload *workload, const char *model)
{
	size_t at = 0;

	while (at < MAX_MODELS && workload->models[at] && strcmp(workload->models[at], model) != 0)
		at++;
	if (at == MAX_MODELS)
		workload->has_more_models = true;
	else if (!workload->models[at])
		workload->models[at] = xstrdup(model);
}

static void add_to_length(struct workload *workload, const int64_t *number)
{
	struct length *length = workload->lengths;

	while (length < workload->lengths + workload->length_count &&
	       length->asked_tokens != number[F_ASKED_PROMPT_TOKENS])
		length++;
	if (length == workload->lengths + MAX_LENGTHS)
		return;
	workload->length_count += length == workload->lengths + workload->length_count;
	length->asked_tokens = number[F_ASKED_PROMPT_TOKENS];
	length->requests++;
	extend(&length->prompts, number[F_PROMPT_TOKENS]);
	if (known(number[F_TTFT]) && ITEM_COUNT(int64_t, &length->ttfts_us) < MAX_SAMPLES)
		buffer_append(&length->ttfts_us, &number[F_TTFT], sizeof(int64_t));
}

void workload_add(struct workload *workload, const struct record *record)
{
	const int64_t *number = record->number;

	/* A request that failed may have named any model. */
	if (record->text[F_MODEL] && record->outcome != OUTCOME_ERROR)
		add_model(workload, record->text[F_MODEL]);
	extend(&workload->prompts, number[F_PROMPT_TOKENS]);
	if (record->outcome == OUTCOME_OK)
		extend(&workload->outputs, number[F_OUTPUT_TOKENS]);
	if (known(number[F_CACHED_TOKENS]) && known(number[F_PROMPT_TOKENS])) {
		workload->cached_tokens += (double)number[F_CACHED_TOKENS];
		workload->cacheable_tokens += (double)number[F_PROMPT_TOKENS];
	}
	if (known(number[F_ASKED_PROMPT_TOKENS]))
		add_to_length(workload, number);
	if (!known(number[F_START_TIME]))
		return;

	int64_t start_us = number[F_START_TIME] / NS_PER_US;

	extend(&workload->starts_us, start_us);
	extend(&workload->totals_us, number[F_TOTAL]);
	workload->last_end_us = MAX(workload->last_end_us, start_us + MAX(number[F_TOTAL], 0));
}

static int by_asked_tokens(const void *a, const void *b)
{
	return ascending(&((const struct length *)a)->asked_tokens,
			 &((const struct length *)b)->asked_tokens);
}

void workload_finish(struct workload *workload)
{
	qsort(workload->lengths, workload->length_count, sizeof(struct length), by_asked_tokens);
	for (size_t i = 0; i < workload->length_count; i++) {
		sort_values(&workload->lengths[i].ttfts_us);
		workload->lengths[i].median_ttft_us =
			percentile_of(&workload->lengths[i].ttfts_us, 50);
	}
}

void workload_free(struct workload *workload)
{
	for (size_t i = 0; i < MAX_MODELS; i++)
		free(workload->models[i]);
	for (size_t i = 0; i < workload->length_count; i++)
		buffer_free(&workload->lengths[i].ttfts_us);
}

static double ratio(double a, double b)
{
	return b > 0 ? a / b : NAN;
}

double extent_mean(const struct extent *extent)
{
	return ratio(extent->sum, (double)extent->count);
}

double workload_arrivals_per_s(const struct workload *workload)
{
	const struct extent *starts = &workload->starts_us;

	if (workload->is_scattered)
		return NAN;
	return ratio((double)(starts->count - 1) * 1e6, (double)(starts->most - starts->least));
}

double workload_span_s(const struct workload *workload)
{
	if (!workload->totals_us.count || workload->is_scattered ||
	    workload->last_end_us <= workload->starts_us.least)
		return NAN;
	return (double)(workload->last_end_us - workload->starts_us.least) / 1e6;
}

double workload_mean_in_flight(const struct workload *workload)
{
	return workload->totals_us.sum / 1e6 / workload_span_s(workload);
}

double workload_cache_hit_share(const struct workload *workload)
{
	return ratio(workload->cached_tokens, workload->cacheable_tokens);
}

double workload_growth(const struct workload *workload, size_t length)
{
	const struct length *own = &workload->lengths[length];

	return length && known(own->median_ttft_us) ?
		       ratio((double)own->median_ttft_us, (double)own[-1].median_ttft_us) :
		       NAN;
}
