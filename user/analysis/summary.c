#include "analysis/summary.h"

#include <math.h>
#include <stdlib.h>

#define SLOW_PERCENT 5

const int percentiles[PERCENTILES] = { 50, 95, 99 };

struct sample {
	int64_t us[SUMMARY_ROWS];
};

enum field summary_field(size_t row)
{
	static const enum field others[] = { F_TTFT, F_TPOT, F_GPU_PREFILL, F_GPU_SAMPLE,
					     F_GPU_DECODE };

	return row < SPLIT_ROWS ? split_rows[row].field : others[row - SPLIT_ROWS];
}

static void add_sample(struct summary *summary, struct population *population,
		       const struct record *record)
{
	struct sample sample;

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		struct distribution *distribution = &population->rows[row];

		sample.us[row] = record->number[summary_field(row)];
		distribution->count += known(sample.us[row]);
		distribution->estimates += record->estimated[summary_field(row)];
		distribution->max_us = MAX(distribution->max_us, sample.us[row]);
	}
	if (population->count++ < MAX_SAMPLES) {
		buffer_append(&population->samples, &sample, sizeof(sample));
		return;
	}

	/* A reservoir. Its seed is fixed, so a replay draws the same sample. */
	int64_t slot = (int64_t)(erand48(summary->random) * (double)population->count);

	population->sampled = true;
	if (slot < MAX_SAMPLES)
		((struct sample *)population->samples.data)[slot] = sample;
}

void summary_add(struct summary *summary, const struct record *record)
{
	const int64_t *number = record->number;

	summary->requests++;
	summary->outcomes[record->outcome]++;
	if (known(number[F_TTFT])) {
		add_sample(summary,
			   number[F_STREAM] == 1 ? &summary->streamed : &summary->not_streamed,
			   record);
	} else if (known(number[F_WAITED])) {
		summary->waiters++;
		summary->longest_wait_us = MAX(summary->longest_wait_us, number[F_WAITED]);
	} else {
		summary->untimed += record->outcome == OUTCOME_OK;
	}
}

static int ascending(const void *a, const void *b)
{
	int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;

	return (left > right) - (left < right);
}

static int slowest_first(const void *a, const void *b)
{
	return ascending(&((const struct sample *)b)->us[ROW_TTFT],
			 &((const struct sample *)a)->us[ROW_TTFT]);
}

static size_t percent_of(size_t count, int percent)
{
	return (count * percent + 99) / 100;
}

static double sum_of(const struct sample *samples, size_t count, size_t row)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (double)MAX(samples[i].us[row], 0);
	return sum;
}

static void finish_population(struct population *population)
{
	struct sample *samples = (struct sample *)population->samples.data;
	size_t count = population->samples.size / sizeof(*samples);
	size_t slow = percent_of(count, SLOW_PERCENT);

	if (!count)
		return;
	qsort(samples, count, sizeof(*samples), slowest_first);
	population->slow_count = (int64_t)percent_of(population->count, SLOW_PERCENT);
	population->slow_from_us = samples[slow - 1].us[ROW_TTFT];

	double slow_ttft_us = sum_of(samples, slow, ROW_TTFT);
	int64_t *values = xzalloc(count * sizeof(*values));

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		struct distribution *distribution = &population->rows[row];
		size_t present = 0;

		for (size_t i = 0; i < count; i++)
			if (known(samples[i].us[row]))
				values[present++] = samples[i].us[row];
		qsort(values, present, sizeof(*values), ascending);
		for (size_t i = 0; i < PERCENTILES; i++)
			distribution->percentile_us[i] =
				present ? values[percent_of(present, percentiles[i]) - 1] : UNKNOWN;
		if (!distribution->count)
			distribution->max_us = UNKNOWN;
		distribution->slow_share = row < SPLIT_ROWS && present && slow_ttft_us > 0 ?
						   sum_of(samples, slow, row) / slow_ttft_us :
						   NAN;
	}
	free(values);
}

void summary_finish(struct summary *summary)
{
	finish_population(&summary->streamed);
	finish_population(&summary->not_streamed);
}

void summary_free(struct summary *summary)
{
	buffer_free(&summary->streamed.samples);
	buffer_free(&summary->not_streamed.samples);
}
