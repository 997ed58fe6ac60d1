/* Dates the start of each job's first step, by the rules in starts.h. */
#include "timeline/starts.h"

#include <utlist.h>

#include "timeline/history/job_intervals.h"
#include "timeline/jobs.h"
#include "timeline/scheduling.h"

/* Several front ends receive the messages of one step at slightly different times. */
#define RESOLVE_DELAY_NS (20 * NS_PER_MS)
/* A step is reported after the next one's launch. A sooner report is of an earlier step. */
#define MIN_LAUNCH_NS NS_PER_MS
/* The members of a batch share a stamp, but converting each from the wall clock adds jitter. */
#define SAME_BATCH_NS (100 * NS_PER_US)

void starts_add(struct jobs *jobs, struct job *job)
{
	DL_APPEND2(jobs->pending_starts, job, start.prev, start.next);
}

void starts_cancel(struct jobs *jobs, struct job *job)
{
	if (job_start_is_pending(job))
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		DL_DELETE2(jobs->pending_starts, job, start.prev, start.next);
	job->start.prev = NULL;
}

/* Whether another job may have kept the engine busy at that time. */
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

/* Rule 2. */
static int64_t start_among_hidden_steps(const struct jobs *jobs, struct job *job,
					int64_t scheduled_ns)
{
	const struct steps *steps = &jobs->steps;
	const struct step *before = steps_before(steps, job->rank, scheduled_ns);
	const struct step *next = steps_after(steps, job->rank, scheduled_ns + MIN_LAUNCH_NS);

	if (steps->scheduling == SCHEDULING_SYNC)
		return scheduled_ns;
	/*
	 * That step was probably in flight. But it may have held this job's first chunk, and been
	 * reported only because it finished another job's prompt.
	 */
	if (next && next->stamp_ns < job->first.stamp_ns &&
	    next->scheduled_ns < scheduled_ns - SAME_BATCH_NS) {
		job->start.needs_gpu = true;
		return next->stamp_ns;
	}
	/* The step's count of running jobs includes those from before the trace. */
	job->start.needs_gpu = before && before->running;
	for (const struct job *other = jobs->by_id; other && !job->start.needs_gpu;
	     other = other->hh.next)
		job->start.needs_gpu = other != job && may_have_run(other, job, scheduled_ns);
	return scheduled_ns;
}

/* Rules 3 and 4. Also notes in the job what the answer depends on. */
static int64_t effective_ns(const struct jobs *jobs, struct job *job, int64_t decided_ns)
{
	const struct steps *steps = &jobs->steps;
	struct start_caveats caveats = {};
	int64_t effect_ns =
		steps_effective_ns(steps, job->rank, decided_ns, job->first.stamp_ns, &caveats);

	job->start.is_estimate |= caveats.is_guess;
	if (caveats.depends_on_mode)
		job->start.assumed_scheduling =
			known(steps->scheduling) ? steps->scheduling : SCHEDULING_ASYNC;
	return effect_ns;
}

static int64_t start_of(struct jobs *jobs, struct job *job, int64_t scheduled_ns)
{
	if (known(job->began_stamp_ns)) {
		job->start.is_estimate |= !known(jobs->steps.scheduling) ||
					  (job->began_is_guess && !steps_are_sync(&jobs->steps));
		job->start.needs_gpu = job->began_stamp_ns > scheduled_ns;
		return job->began_stamp_ns;
	}
	if (jobs->steps.has_gaps)
		return start_among_hidden_steps(jobs, job, scheduled_ns);
	return effective_ns(jobs, job, scheduled_ns);
}

static void presume_start(const struct jobs *jobs, struct job *job)
{
	const struct steps *steps = &jobs->steps;
	const struct step *before = steps_before(
		steps, job->rank, steps_stamp_of(steps, job->rank, job->first.stamp_ns));

	job->start.stamp_ns = MIN(MAX(job->submitted_ns + steps->clock_offset_ns,
				      before ? before->stamp_ns : UNKNOWN),
				  job->first.stamp_ns);
	job->start.is_presumed = true;
}

/*
 * Goes through the job's marks. Each run of steps in which its prompt was computed becomes a span,
 * and the gaps between those runs are time spent preempted.
 */
static void resolve(struct jobs *jobs, struct job *job)
{
	int64_t sampled_ns = job->first.stamp_ns, paused_ns = UNKNOWN;
	struct span span = { job->gpu_time, job->rank, .from_ns = UNKNOWN,
			     .tokens = (double)(MAX(job->prompt_tokens, 0) -
						MAX(job->cached_tokens, 0)) };

	starts_cancel(jobs, job);
	for (size_t i = 0; i < job->mark_count; i++) {
		int64_t type = job->marks[i].type, stamp_ns = job->marks[i].stamp_ns;

		if (type != MARK_SCHEDULED && type != MARK_PREEMPTED)
			continue;

		int64_t effect_ns = type == MARK_SCHEDULED && !known(job->start.stamp_ns) ?
					    start_of(jobs, job, stamp_ns) :
					    effective_ns(jobs, job, stamp_ns);

		if (type == MARK_SCHEDULED && !known(job->start.stamp_ns))
			job->start.stamp_ns = effect_ns;
		else if (type == MARK_SCHEDULED && known(paused_ns))
			job->start.preempted_ns += MAX(effect_ns - paused_ns, 0);
		paused_ns = type == MARK_PREEMPTED ? effect_ns : UNKNOWN;
		span.until_ns = effect_ns;
		if (type == MARK_PREEMPTED && known(span.from_ns))
			batches_add_span(&jobs->batches, &jobs->steps, span);
		span.is_first = effect_ns == job->start.stamp_ns;
		span.scheduled_ns = stamp_ns;
		span.from_ns = type == MARK_SCHEDULED ? effect_ns : UNKNOWN;
	}
	/*
	 * An estimated start can lie before the end of a step that the job was not in. Skip those.
	 */
	for (const struct step *step; job->start.needs_gpu && known(span.from_ns) &&
				      (step = steps_after(&jobs->steps, job->rank, span.from_ns)) &&
				      known(step->members) &&
				      step->scheduled_ns < span.scheduled_ns;)
		span.from_ns = step->stamp_ns;
	span.until_ns = sampled_ns;
	span.gives_token = true;
	if (known(span.from_ns))
		batches_add_span(&jobs->batches, &jobs->steps, span);
	if (jobs->steps.has_gaps && !job->group->front_end->sends_marks)
		presume_start(jobs, job);
	work_place(jobs, job);
	job->start.interval = job_interval_add(jobs, job);
	job_interval_prolong(jobs, job);
}

static void learn_scheduling(struct jobs *jobs, struct job *job)
{
	struct first_token first = { job->rank, job_mark_ns(job, MARK_SCHEDULED),
				     job->first.stamp_ns, UNKNOWN };

	if (job->start.has_shown_scheduling || !known(first.scheduled_ns) || job->preemptions ||
	    known(job->began_stamp_ns) || jobs->steps.has_gaps)
		return;
	job->start.has_shown_scheduling = true;
	if (known(job->prompt_tokens))
		first.uncached_tokens = job->prompt_tokens - MAX(job->cached_tokens, 0);
	scheduling_learn(&jobs->steps, &first);
}

/* All the jobs of one step give their evidence of the mode before any is dated by that mode. */
static void resolve_up_to(struct jobs *jobs, int64_t seen_ns)
{
	while (jobs->pending_starts && jobs->pending_starts->first.seen_ns <= seen_ns) {
		int64_t step_ns = jobs->pending_starts->first.seen_ns;

		for (struct job *job = jobs->pending_starts; job && job->first.seen_ns == step_ns;
		     job = job->start.next)
			learn_scheduling(jobs, job);
		do
			resolve(jobs, jobs->pending_starts);
		while (jobs->pending_starts && jobs->pending_starts->first.seen_ns == step_ns);
	}
}

void starts_resolve_older(struct jobs *jobs, int64_t now_ns)
{
	resolve_up_to(jobs, now_ns - RESOLVE_DELAY_NS - 1);
}

void starts_resolve_through(struct jobs *jobs, const struct job *job)
{
	/* A late event can have put a job with a later first token ahead of this one. */
	do
		resolve_up_to(jobs,
			      job_start_is_pending(job) ?
				      MAX(job->first.seen_ns, jobs->pending_starts->first.seen_ns) :
				      job->first.seen_ns);
	while (job_start_is_pending(job));
}

bool job_start_is_estimate(const struct jobs *jobs, const struct job *job)
{
	const struct steps *steps = &jobs->steps;

	return job->start.is_estimate || job->has_too_many_marks ||
	       (known(job->start.assumed_scheduling) &&
		(job->start.assumed_scheduling != steps->scheduling ||
		 steps->scheduling == SCHEDULING_DEEP || !scheduling_is_sure(steps)));
}
