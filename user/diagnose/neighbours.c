/* Sums up the other requests' jobs that overlapped a request's time in the engine. */
#include "diagnose/neighbours.h"

#include <stdlib.h>

#include "timeline/history/job_intervals.h"

static int by_request_and_start(const void *a, const void *b)
{
	const struct interval *left = a, *right = b;

	if (left->job.group != right->job.group)
		return left->job.group < right->job.group ? -1 : 1;
	return (left->from_ns > right->from_ns) - (left->from_ns < right->from_ns);
}

/* Jobs come in the order of their starts, so time in which two jobs overlap counts once. */
static void extend(struct presence *presence, const struct request_context *context,
		   const struct interval *job, int64_t from_ns, int64_t until_ns)
{
	if (!context_overlap_ns(context, SUBMITTED, SAMPLED, from_ns, until_ns))
		return;

	int64_t new_from_ns = MAX(from_ns, presence->until_ns);

	presence->in_wait_ns += context_waited_ns(context, new_from_ns, until_ns);
	presence->in_prefill_ns +=
		context_overlap_ns(context, STARTED, SAMPLED, new_from_ns, until_ns);
	if (!presence->jobs++)
		presence->from_ns = from_ns;
	presence->until_ns = MAX(presence->until_ns, until_ns);
	presence->tokens += job->job.tokens;
}

static void add_job(struct neighbour *neighbour, const struct request_context *context,
		    const struct interval *job)
{
	extend(&neighbour->prefilling, context, job, job->from_ns, job->until_ns);
	extend(&neighbour->running, context, job, job->from_ns, job->job.ended_ns);
	if (known(job->job.left_ns))
		extend(&neighbour->abandoned, context, job, MAX(job->job.left_ns, job->from_ns),
		       job->job.ended_ns);
	neighbour->tokens_are_guess |= job->job.tokens_are_guess;
	neighbour->start_is_guess |= job->job.start_is_guess;
}

struct buffer neighbours_of(const struct request_context *context, struct buffer *jobs)
{
	const struct presence absent = { UNKNOWN, UNKNOWN };
	struct buffer neighbours = {};
	struct neighbour *neighbour = NULL;

	if (jobs->size)
		qsort(jobs->data, ITEM_COUNT(struct interval, jobs), sizeof(struct interval),
		      by_request_and_start);
	FOR_EACH_ITEM (const struct interval, job, jobs) {
		if (!neighbour || neighbour->group != job->job.group) {
			buffer_append(&neighbours,
				      &(struct neighbour){ job->job.group, absent, absent, absent },
				      sizeof(*neighbour));
			neighbour = (struct neighbour *)(neighbours.data + neighbours.size) - 1;
		}
		add_job(neighbour, context, job);
	}
	buffer_free(jobs);
	return neighbours;
}

bool find_unfinished_prefill(const struct request_context *context, struct interval *prefill)
{
	const struct job *other = job_interval_oldest_without_token(context->jobs);
	const struct step *step =
		context_step_after(context, context->marks[SAMPLED] - 2 * NS_PER_US);

	if (!other || !context->job->outputs || other->group == context->job->group ||
	    other->submitted_ns >= job_mark_ns(context->job, MARK_SCHEDULED) + context->shift_ns)
		return false;
	*prefill = job_interval_of(other, context->marks[STARTED], context->marks[SAMPLED]);
	prefill->place = context->rank;
	/* Some engines report at once that they have started a job. */
	if (known(job_mark_ns(other, MARK_SCHEDULED)))
		return true;
	/*
	 * Otherwise infer it: the job was ahead of this request, or the step left no job waiting,
	 * or the step ran a job that got no token.
	 */
	return step && known(step->waiting) &&
	       (other->submitted_ns < context->job->submitted_ns || !step->waiting ||
		step->running > step->outputs);
}
