/*
 * Sums up a run's records: counts, percentiles and what the slowest requests spent their time on.
 */
#include "analysis/summary.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/hops/path.h"
#include "diagnose/blame.h"

#define SLOW_PERCENT 5

const int percentiles[PERCENTILES] = { 50, 95, 99 };

/*
 * A time in 32 bits, because the samples are most of a long run's memory. It holds microseconds, or
 * past 35 minutes, milliseconds as a negative number.
 */
typedef int32_t packed_t;

struct sample {
	packed_t wait, cause_time; /* the wait is its TTFT, if it has one */
	enum cause cause;
	uint32_t slot; /* its place in each column */
};

static packed_t pack(int64_t us)
{
	if (!known(us))
		return INT32_MIN;
	return (packed_t)(us <= INT32_MAX ? MAX(us, 0) : -MIN(us / 1000, INT32_MAX));
}

static int64_t unpack_us(packed_t time)
{
	return time == INT32_MIN ? UNKNOWN : time < 0 ? -1000 * (int64_t)time : time;
}

enum field summary_field(size_t row)
{
	static const enum field others[] = {
		F_TTFT,	   F_TPOT, F_GPU_PREFILL,  F_GPU_SAMPLE,   F_GPU_DECODE, F_BACKLOG, F_DNS,
		F_CONNECT, F_TLS,  F_CLIENT_DELAY, F_PLANNED_TTFT, F_MAX_ITL,	 F_STALLED
	};

	return row < SPLIT_ROWS ? split_rows[row].field : others[row - SPLIT_ROWS];
}

void distribution_count(struct distribution *distribution, const struct record *record,
			enum field field)
{
	distribution->count += known(record->number[field]);
	distribution->estimates += record->estimated[field];
	distribution->max_us = MAX(distribution->max_us, record->number[field]);
}

static void set_time(struct buffer *column, size_t slot, int64_t us)
{
	while (known(us) && ITEM_COUNT(packed_t, column) <= slot)
		buffer_append(column, &(packed_t){ pack(UNKNOWN) }, sizeof(packed_t));
	if (slot < ITEM_COUNT(packed_t, column))
		((packed_t *)column->data)[slot] = pack(us);
}

static int64_t time_us(const struct buffer *column, size_t slot)
{
	return slot < ITEM_COUNT(packed_t, column) ?
		       unpack_us(((const packed_t *)column->data)[slot]) :
		       UNKNOWN;
}

size_t population_sample_size(const struct population *population)
{
	return ITEM_COUNT(struct sample, &population->samples);
}

static void add_sample(struct summary *summary, struct population *population,
		       const struct record *record)
{
	const int64_t *number = record->number;
	size_t kept = population_sample_size(population);
	size_t most = summary->most_samples ?: MAX_SAMPLES;
	int64_t slot = reservoir_slot(kept, ++population->count, most, summary->random);

	population->sampled = (size_t)population->count > most;
	for (size_t row = 0; row < SUMMARY_ROWS; row++)
		distribution_count(&population->rows[row], record, summary_field(row));
	if (!known(slot))
		return;

	struct sample sample = { pack(number[known(number[F_TTFT]) ? F_TTFT : F_WAITED]),
				 pack(record->blame ? record->blame->ns / NS_PER_US : 0),
				 record_cause(record), (uint32_t)slot };

	if ((size_t)slot == kept)
		buffer_append(&population->samples, &sample, sizeof(sample));
	else
		((struct sample *)population->samples.data)[slot] = sample;
	for (size_t row = 0; row < SUMMARY_ROWS; row++)
		set_time(&population->columns[row], slot, number[summary_field(row)]);
}

int64_t noticeable_reasoning_us(const struct record *record)
{
	const int64_t *number = record->number;

	if (!known(number[F_FIRST_ANSWER]) || !known(number[F_TTFT]))
		return 0;

	int64_t us = number[F_FIRST_ANSWER] - number[F_TTFT];

	return us >= NOTICEABLE_NS / NS_PER_US ? us : 0;
}

static void add_request(struct summary *summary, const struct record *record)
{
	const int64_t *number = record->number;
	int64_t reasoning_us = noticeable_reasoning_us(record);

	summary->requests++;
	summary->outcomes[record->outcome]++;
	summary->sent += record->side == SIDE_CLIENT;
	summary->served += record->side == SIDE_SERVER;
	summary->from_loopback += record->side == SIDE_SERVER && record->is_from_loopback;
	summary->without_http += record->has_no_http;
	summary->unsplit[record->unsplit_reason]++;
	summary->reasoners += reasoning_us > 0;
	summary->reasoning_us += (double)reasoning_us;
	cache_totals_add(&summary->cache, record);
	findings_add(&summary->findings, record);
	workload_add(&summary->workloads[record->side], record);
	if (known(number[F_TTFT]) && record->side == SIDE_CLIENT) {
		add_sample(summary, &summary->client, record);
	} else if (known(number[F_TTFT])) {
		add_sample(summary,
			   number[F_STREAM] == 1 ? &summary->streamed : &summary->not_streamed,
			   record);
	} else if (record->got_no_token) {
		if (record->blame)
			add_sample(summary, &summary->blamed_waiters, record);
		summary->waiters++;
		summary->longest_wait_us = MAX(summary->longest_wait_us, number[F_WAITED]);
	} else {
		summary->untimed += record->outcome == OUTCOME_OK;
	}
}

/* A client keeps its own section. What delayed a prefill, or an attempt, is still a finding. */
static void add_other_hop(struct summary *summary, const struct record *record)
{
	if (record->side == SIDE_CLIENT && !record->forwarding.is_call) {
		workload_add(&summary->workloads[SIDE_CLIENT], record);
		if (known(record->number[F_TTFT]))
			add_sample(summary, &summary->client, record);
	}
	if (record->side == SIDE_CLIENT || !record->path || !record->path->is_aside)
		return;
	cache_totals_add(&summary->cache, record);
	if (!record->blame)
		return;
	findings_add(&summary->findings, record);
	add_sample(summary, &summary->blamed_waiters, record);
}

void summary_add(struct summary *summary, const struct record *record)
{
	handovers_add(&summary->handovers, record);
	if (record->is_counted_elsewhere) {
		add_other_hop(summary, record);
		return;
	}
	add_request(summary, record_whole(record));
	summary->joined += record->joined != NULL;
	summary->inferred_links += record->joined && record->path->is_inferred;
	summary->joined_prefills += record->joined && record->path->prefill;
}

static int slowest_first(const void *a, const void *b)
{
	return ascending(&(int64_t){ unpack_us(((const struct sample *)b)->wait) },
			 &(int64_t){ unpack_us(((const struct sample *)a)->wait) });
}

static double sum_of(const struct sample *samples, size_t count, const struct buffer *column)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (double)MAX(time_us(column, samples[i].slot), 0);
	return sum;
}

void population_values(const struct population *population, size_t row, struct buffer *values)
{
	values->size = 0;
	FOR_EACH_ITEM (const packed_t, time, &population->columns[row])
		if (known(unpack_us(*time)))
			buffer_append(values, &(int64_t){ unpack_us(*time) }, sizeof(int64_t));
	sort_values(values);
}

void distribution_rank(struct distribution *distribution, const struct buffer *sorted)
{
	for (size_t i = 0; i < PERCENTILES; i++)
		distribution->percentile_us[i] = percentile_of(sorted, percentiles[i]);
	if (!distribution->count)
		distribution->max_us = UNKNOWN;
}

/* What is left of a list of samples, which is sorted slowest first. */
struct remainder {
	const struct sample *next;
	size_t count;
};

static const struct sample *take_slowest(struct remainder *lists, size_t count)
{
	struct remainder *slowest = NULL;

	for (struct remainder *list = lists; list < lists + count; list++)
		if (list->count && (!slowest || slowest_first(list->next, slowest->next) < 0))
			slowest = list;
	if (!slowest)
		return NULL;
	slowest->count--;
	return slowest->next++;
}

/* Weighs each cause against the slowest 1%, 5% and 100% of the server's requests. */
static void weigh_causes(struct summary *summary)
{
	static const int percents[] = { 1, SLOW_PERCENT, 100 };
	const struct population *populations[] = { &summary->streamed, &summary->not_streamed,
						   &summary->blamed_waiters };
	struct remainder lists[ARRAY_SIZE(populations)];
	double cost_us[CAUSES] = {}, ttft_us = 0;
	const struct sample *sample;
	size_t count = 0, taken = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		lists[i] =
			(struct remainder){ (const struct sample *)populations[i]->samples.data,
					    ITEM_COUNT(struct sample, &populations[i]->samples) };
		count += lists[i].count;
	}
	for (size_t i = 0; i < ARRAY_SIZE(percents); i++) {
		for (; taken < percent_of(count, percents[i]) &&
		       (sample = take_slowest(lists, ARRAY_SIZE(lists)));
		     taken++) {
			cost_us[sample->cause] += (double)unpack_us(sample->cause_time);
			ttft_us += (double)unpack_us(sample->wait);
		}
		findings_weigh(&summary->findings, percents[i], cost_us, ttft_us);
	}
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
	population->slow_from_us = unpack_us(samples[slow - 1].wait);

	double slow_ttft_us = sum_of(samples, slow, &population->columns[ROW_TTFT]);
	struct buffer values = {};

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		struct distribution *distribution = &population->rows[row];

		population_values(population, row, &values);
		distribution_rank(distribution, &values);
		distribution->slow_share =
			row < SPLIT_ROWS && values.size && slow_ttft_us > 0 ?
				sum_of(samples, slow, &population->columns[row]) / slow_ttft_us :
				NAN;
	}
	buffer_free(&values);
}

void summary_finish(struct summary *summary)
{
	finish_population(&summary->streamed);
	finish_population(&summary->not_streamed);
	finish_population(&summary->client);
	finish_population(&summary->blamed_waiters);
	weigh_causes(summary);
	for (enum side side = 0; side < SIDES; side++)
		workload_finish(&summary->workloads[side]);
}

void summary_add_runs(struct summary *summary, const struct run *const *runs, size_t count)
{
	int64_t last_start_ns = UNKNOWN, first_end_ns = INT64_MAX;

	for (size_t i = 0; i < count; i++) {
		last_start_ns = MAX(last_start_ns, runs[i]->start_unix_ns);
		first_end_ns = MIN(first_end_ns, runs[i]->start_unix_ns + runs[i]->duration_ns);
	}
	for (enum side side = 0; side < SIDES; side++)
		summary->workloads[side].is_scattered = last_start_ns > first_end_ns;
}

static void free_population(struct population *population)
{
	buffer_free(&population->samples);
	for (size_t row = 0; row < SUMMARY_ROWS; row++)
		buffer_free(&population->columns[row]);
}

void summary_free(struct summary *summary)
{
	free_population(&summary->streamed);
	free_population(&summary->not_streamed);
	free_population(&summary->client);
	free_population(&summary->blamed_waiters);
	handovers_free(&summary->handovers);
	findings_free(&summary->findings);
	for (enum side side = 0; side < SIDES; side++)
		workload_free(&summary->workloads[side]);
}

const struct workload *summary_workload(const struct summary *summary)
{
	return &summary->workloads[summary->workloads[SIDE_SERVER].starts_us.count ? SIDE_SERVER :
										     SIDE_CLIENT];
}
