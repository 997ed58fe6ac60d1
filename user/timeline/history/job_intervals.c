#include "timeline/history/job_intervals.h"

/* For an engine that does not show a prompt's length before the reply's end. */
#define BYTES_PER_TOKEN 4

struct hold tenure_of(const struct job *job, int64_t from_ns, int64_t until_ns)
{
	const struct group *group = job->group;
	int64_t tokens = known(job->prompt_tokens) ? job->prompt_tokens :
						     group->request_bytes / BYTES_PER_TOKEN;

	/* What is left of a guess when most of it is cached says nothing. */
	if (!known(job->prompt_tokens) && job->cached_tokens > tokens / 2)
		tokens = 0;
	return (struct hold){
		HOLD_JOB,
		from_ns,
		until_ns,
		job->rank,
		.job = { group->serial, job->submitted_ns, until_ns, group->left_ns,
			 MAX(tokens - MAX(job->cached_tokens, 0), 0),
			 .tokens_are_guess = !known(job->prompt_tokens),
			 .start_is_guess = !job->outputs, .is_deferrable = job->deferral },
	};
}

void tenure_begin(struct jobs *jobs, struct job *job)
{
	int64_t sampled_ns = job->first.stamp_ns - jobs->steps.clock_offset_ns;

	if (!known(job->started_stamp_ns))
		return;
	/* An engine on another host has a clock of its own. */
	if (sampled_ns < job->submitted_ns || sampled_ns > job->first.seen_ns)
		sampled_ns = job->first.seen_ns;

	int64_t started_ns = sampled_ns - (job->first.stamp_ns - job->started_stamp_ns);

	steps_note_prefill(&jobs->steps, job->rank, job->started_stamp_ns,
			   steps_stamp_of(&jobs->steps, job->rank, job->first.stamp_ns));
	job->tenure = holds_add(
		&jobs->tenures,
		tenure_of(job, MIN(MAX(started_ns, job->submitted_ns), sampled_ns), sampled_ns));
	tenure_prolong(jobs, job);
}

void tenure_prolong(struct jobs *jobs, const struct job *job)
{
	struct hold *hold = holds_at(&jobs->tenures, job->tenure);

	if (!hold)
		return;
	holds_prolong(&jobs->tenures, hold,
		      hold->until_ns + job->last.stamp_ns - job->first.stamp_ns);
	hold->job.left_ns = job->group->left_ns;
	if (known(hold->job.left_ns))
		jobs->abandoned_until_ns = MAX(jobs->abandoned_until_ns, hold->job.ended_ns);
}

const struct job *tenure_oldest_silent(const struct jobs *jobs)
{
	const struct job *job = jobs->first_silent;

	return job && job->link_losses == job->group->front_end->link_losses &&
			       jobs->steps.rank_count <= 1 ?
		       job :
		       NULL;
}

void tenure_abort(struct jobs *jobs, const struct job *job)
{
	int64_t rank = steps_only_rank(&jobs->steps), aborted_ns = jobs->now_ns;
	const struct step *last = steps_before(&jobs->steps, rank, INT64_MAX);
	const struct hold *before = holds_at(&jobs->tenures, jobs->tenures.count);

	/* A job that is running and got no token is in prefill. */
	if (job->outputs || !last || !known(last->waiting) || last->running <= last->outputs ||
	    job != tenure_oldest_silent(jobs))
		return;

	struct hold hold = tenure_of(
		job, MIN(MAX(job->submitted_ns, before ? before->until_ns : UNKNOWN), aborted_ns),
		aborted_ns);

	hold.place = rank;
	steps_note_prefill(&jobs->steps, rank, hold.from_ns + jobs->steps.clock_offset_ns,
			   INT64_MAX);
	holds_add(&jobs->tenures, hold);
}
