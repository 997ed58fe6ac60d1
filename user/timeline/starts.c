#include "timeline/starts.h"

/* A step is reported after the next one's launch. One that comes sooner is the last, come late. */
#define MIN_LAUNCH_NS NS_PER_MS
/* The members of one batch share a stamp, but each is moved from the wall clock by itself. */
#define SAME_BATCH_NS (100 * NS_PER_US)

static bool may_have_run(const struct job *other, const struct job *job, int64_t at_ns)
{
	int64_t scheduled_ns = job_mark_ns(other, MARK_SCHEDULED);

	if (job_is_released(other) ||
	    (known(other->aborted_ns) && other->aborted_ns < job->submitted_ns))
		return false;
	if (!known(scheduled_ns))
		return !other->finish_reason && other->submitted_ns < at_ns;
	return other->rank == job->rank && scheduled_ns < at_ns - SAME_BATCH_NS &&
	       (!other->finish_reason || other->last.stamp_ns > at_ns);
}

int64_t start_among_hidden_steps(const struct jobs *jobs, struct job *job, int64_t scheduled_ns)
{
	const struct steps *steps = &jobs->steps;
	const struct step *before = steps_before(steps, job->rank, scheduled_ns);
	const struct step *next = steps_after(steps, job->rank, scheduled_ns + MIN_LAUNCH_NS);

	if (steps->scheduling == SCHEDULING_SYNC)
		return scheduled_ns;
	/* Likely the step in flight. It can be the job's own first chunk, which ended another
	 * prompt. */
	if (next && next->stamp_ns < job->first.stamp_ns &&
	    next->scheduled_ns < scheduled_ns - SAME_BATCH_NS) {
		job->start_needs_gpu = true;
		return next->stamp_ns;
	}
	/* This shows jobs from before the trace too. */
	job->start_needs_gpu = before && before->running;
	for (const struct job *other = jobs->by_id; other && !job->start_needs_gpu;
	     other = other->hh.next)
		job->start_needs_gpu = other != job && may_have_run(other, job, scheduled_ns);
	return scheduled_ns;
}
