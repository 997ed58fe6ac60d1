/* Turns recorded jobs into demands, and recognises a closed loop. */
#include "model/traffic.h"

#include <stdlib.h>
#include <string.h>

#include "model/select.h"

/* A closed loop is recognised from this many pairs of an end and an arrival, or more. */
#define LEAST_PAIRS 8
#define SAMPLED_PAIRS 256
/* A lag is short if it is under this time, and under this share of a job's time in the engine. */
#define SHORT_LAG_NS (250 * NS_PER_MS)
#define SHORT_LAG_SHARE 0.15
/* One time is steadier than another if it varies by less than this share as much. */
#define STEADY_SHARE 0.2
/* Clients that pause between requests are more than the requests in flight, by up to this many. */
#define MOST_PAUSED_CLIENTS 256

static bool is_counted(const struct recorded_job *job)
{
	return known(job->observed_us[METRIC_TTFT]);
}

static void add_job(struct traffic *traffic, const struct recorded_job *job, int64_t offset_ns,
		    bool is_warm_up)
{
	int64_t arrival_ns =
		is_warm_up ? MAX(job->started_ns, job->submitted_ns) : job->submitted_ns;
	int64_t ended_ns = MAX(job->last_ns, job->aborted_ns);
	bool has_figures = is_counted(job) && known(job->first_ns) && !is_warm_up;
	struct traffic_job added = {
		.demand = { arrival_ns + offset_ns, 0,
			    known(job->aborted_ns) ? job->aborted_ns - job->submitted_ns :
						     INT64_MAX,
			    job->prompt_tokens, job->cached_tokens, job->output_tokens,
			    MAX(job->outputs, 1) },
		.ended_ns = known(ended_ns) ? ended_ns + offset_ns : INT64_MAX,
		.prompt = job->prompt,
		.replica = traffic->replicas,
	};

	memcpy(added.reuses, job->reuses, sizeof(added.reuses));
	for (enum metric metric = 0; metric < METRICS; metric++)
		added.observed_us[metric] = has_figures ? job->observed_us[metric] : UNKNOWN;
	if (has_figures)
		added.overhead_ns = job->observed_us[METRIC_TTFT] * NS_PER_US -
				    (job->first_ns - job->submitted_ns);
	buffer_append(&traffic->jobs, &added, sizeof(added));
	traffic->counted += has_figures;
	traffic->warm_up += is_counted(job) && is_warm_up;
	traffic->gave_up += known(job->aborted_ns) && job->passed_filter;
	traffic->longest_tokens =
		MAX(traffic->longest_tokens, job->prompt_tokens + job->output_tokens);
	traffic->prompt_tokens += job->prompt_tokens;
	traffic->repeated_tokens += job->repeated_tokens;
	traffic->uncompared_tokens += job->is_compared ? 0 : job->repeated_tokens;
}

void traffic_add(struct traffic *traffic, const struct recording *recording, int32_t rank,
		 int64_t warm_ns)
{
	size_t before = traffic_count(traffic);

	FOR_EACH_ITEM (const struct recorded_job, job, &recording_stretch(recording)->jobs) {
		if (job->rank != rank)
			continue;
		if (known(job->submitted_ns) && job->prompt_tokens)
			add_job(traffic, job, recording->wall_offset_ns,
				job->submitted_ns < warm_ns);
		else
			traffic->unseen += is_counted(job);
	}
	traffic->replicas += traffic_count(traffic) > before;
}

static int by_arrival(const void *one, const void *other)
{
	const struct traffic_job *a = one, *b = other;

	if (a->demand.arrival_ns != b->demand.arrival_ns)
		return a->demand.arrival_ns < b->demand.arrival_ns ? -1 : 1;
	return (a->ended_ns > b->ended_ns) - (a->ended_ns < b->ended_ns);
}

static int by_time(const void *one, const void *other)
{
	int64_t a = *(const int64_t *)one, b = *(const int64_t *)other;

	return (a > b) - (a < b);
}

static size_t most_in_flight(const struct traffic_job *jobs, const int64_t *ends_ns, size_t count)
{
	size_t most = 0;

	for (size_t arrived = 0, ended = 0; arrived < count; arrived++) {
		while (ended < arrived && ends_ns[ended] <= jobs[arrived].demand.arrival_ns)
			ended++;
		most = MAX(most, arrived + 1 - ended);
	}
	return most;
}

struct quartiles {
	double lower, upper;
};

static double spread_of(struct quartiles quartiles)
{
	return quartiles.upper - quartiles.lower;
}

/* Of the time from the ith of `from_ns`, or the ith arrival if that is NULL, to arrival i + ahead.
 */
static struct quartiles quartiles_of_lag(const struct traffic *traffic, const int64_t *from_ns,
					 size_t ahead)
{
	const struct traffic_job *jobs = traffic_jobs(traffic);
	size_t pairs = traffic_count(traffic) - ahead;
	struct buffer lags = {};

	for (size_t i = 0; i < pairs; i += pairs / SAMPLED_PAIRS + 1)
		select_add(&lags,
			   (double)jobs[i + ahead].demand.arrival_ns -
				   (double)(from_ns ? from_ns[i] : jobs[i].demand.arrival_ns));

	double lower = select_share(&lags, 0.25), upper = select_share(&lags, 0.75);

	buffer_free(&lags);
	return (struct quartiles){ lower, upper };
}

static double median_stay_ns(const struct traffic *traffic)
{
	struct buffer stays = {};

	FOR_EACH_ITEM (const struct traffic_job, job, &traffic->jobs)
		select_add(&stays, (double)job->ended_ns - (double)job->demand.arrival_ns);

	double median = select_share(&stays, 0.5);

	buffer_free(&stays);
	return median;
}

static size_t count_clients(const struct traffic *traffic, const int64_t *ends_ns)
{
	size_t count = traffic_count(traffic),
	       least = most_in_flight(traffic_jobs(traffic), ends_ns, count);

	if (least + LEAST_PAIRS > count)
		return 0;

	struct quartiles least_lag = quartiles_of_lag(traffic, ends_ns, least);

	/* A client that sends by a timer keeps its own time better than it follows the ends. */
	if (spread_of(quartiles_of_lag(traffic, NULL, least)) < STEADY_SHARE * spread_of(least_lag))
		return 0;
	if (least_lag.upper < MIN(SHORT_LAG_NS, SHORT_LAG_SHARE * median_stay_ns(traffic)))
		return least;

	double gap_spread = spread_of(quartiles_of_lag(traffic, NULL, 1));

	for (size_t clients = least; clients <= MIN(least + MOST_PAUSED_CLIENTS, count / 3);
	     clients++)
		if (spread_of(quartiles_of_lag(traffic, ends_ns, clients)) <
		    STEADY_SHARE * gap_spread)
			return clients;
	return 0;
}

static void find_shared_blocks(struct traffic *traffic, int32_t block_tokens)
{
	FOR_EACH_ITEM (struct traffic_job, job, &traffic->jobs)
		job->demand.node = sharing_add(&traffic->sharing, &job->prompt,
					       job->demand.prompt_tokens, block_tokens);
	sharing_finish(&traffic->sharing);
}

void traffic_finish(struct traffic *traffic, const struct scheduler *scheduler)
{
	struct traffic_job *jobs = (struct traffic_job *)traffic->jobs.data;
	size_t count = traffic_count(traffic);

	if (!count)
		return;
	qsort(jobs, count, sizeof(*jobs), by_arrival);
	if (scheduler->caches_prefixes && traffic->repeated_tokens > 0)
		find_shared_blocks(traffic, scheduler->block_tokens);

	int64_t first_ns = jobs->demand.arrival_ns, *ends_ns = xzalloc(count * sizeof(*ends_ns));

	for (size_t i = 0; i < count; i++) {
		jobs[i].demand.arrival_ns -= first_ns;
		jobs[i].ended_ns -= jobs[i].ended_ns < INT64_MAX ? first_ns : 0;
		ends_ns[i] = jobs[i].ended_ns;
	}
	traffic->start_ns = first_ns;
	traffic->span_ns = jobs[count - 1].demand.arrival_ns;
	qsort(ends_ns, count, sizeof(*ends_ns), by_time);
	traffic->clients = count_clients(traffic, ends_ns);
	for (size_t i = traffic->clients; traffic->clients && i < count; i++)
		jobs[i].demand.lag_ns =
			MAX(jobs[i].demand.arrival_ns - ends_ns[i - traffic->clients], 0);
	free(ends_ns);
}

void traffic_free(struct traffic *traffic)
{
	buffer_free(&traffic->jobs);
	sharing_free(&traffic->sharing);
}
