/* Measures how long a request waited for jobs that kept running after their clients had left. */
#include "diagnose/measure/queue.h"
#include "diagnose/neighbours.h"

void measure_abandoned(const struct request_context *context, const struct queue_steps *steps,
		       struct blame *blame)
{
	int64_t from_ns = context->marks[SUBMITTED], until_ns = context->marks[STARTED];
	double all_ns = 0, wasted_ns = 0, prefill_ns = 0;
	struct buffer jobs = {};

	FOR_EACH_RUNNING (other, &context->jobs->job_intervals, from_ns, until_ns) {
		if (!context_is_other_job(context, other))
			continue;
		all_ns += (double)context_waited_ns(context, other->from_ns, other->job.ended_ns);
		if (!known(other->job.left_ns))
			continue;

		int64_t since_ns = MAX(other->from_ns, other->job.left_ns);
		int64_t ns = context_waited_ns(context, since_ns, other->job.ended_ns);

		if (ns > 0)
			buffer_append(&jobs, other, sizeof(*other));
		wasted_ns += (double)ns;
		prefill_ns += (double)context_waited_ns(context, since_ns, other->until_ns);
	}

	struct buffer neighbours = neighbours_of(context, &jobs);

	blame->blockers = (int64_t)ITEM_COUNT(struct neighbour, &neighbours);
	buffer_free(&neighbours);

	/*
	 * A decoding job costs its share of the batch. A prompt costs all the time of its prefill.
	 */
	double wait_ns = (double)context_waited_ns(context, from_ns, until_ns);

	if (wasted_ns > 0)
		blame->ns = (int64_t)MIN(
			MAX(wait_ns * wasted_ns / MAX(all_ns, steps->running_ns), prefill_ns),
			wait_ns);
}
