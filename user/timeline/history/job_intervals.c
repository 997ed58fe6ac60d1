/* Turns jobs into intervals, and keeps those up to date. */
#include "timeline/history/job_intervals.h"

/* A body with more bytes than this for each prompt token is mostly images or audio. */
#define MEDIA_BYTES_PER_TOKEN 32

struct interval job_interval_of(const struct job *job, int64_t from_ns, int64_t until_ns)
{
	const struct group *group = job->group;
	int64_t tokens = job_guess_prompt_tokens(job);

	/* If most of a guessed length is cached, the remainder is mostly error. */
	if (!known(job->prompt_tokens) && job->cached_tokens > tokens / 2)
		tokens = 0;
	return (struct interval){
		INTERVAL_JOB,
		from_ns,
		until_ns,
		job->rank,
		.job = { group->serial, job->submitted_ns, until_ns, group->left_ns,
			 MAX(tokens - MAX(job->cached_tokens, 0), 0),
			 .tokens_are_guess = !known(job->prompt_tokens),
			 .start_is_guess = !job->outputs, .is_deferrable = job->deferral,
			 .has_adapter = job->deferral == DEFERRAL_LORA || job->adapter_key,
			 .extras = job->extras, .adapter_key = job->adapter_key,
			 .exchange = group->exchange },
	};
}

int64_t job_interval_add(struct jobs *jobs, const struct job *job)
{
	int64_t sampled_ns = job->first.stamp_ns - jobs->steps.clock_offset_ns;

	if (!known(job->start.stamp_ns))
		return 0;
	/* An engine on another host has a clock of its own. */
	if (sampled_ns < job->submitted_ns || sampled_ns > job->first.seen_ns)
		sampled_ns = job->first.seen_ns;

	int64_t started_ns = sampled_ns - (job->first.stamp_ns - job->start.stamp_ns);

	steps_mark_prefill(&jobs->steps, job->rank, job->start.stamp_ns,
			   steps_stamp_of(&jobs->steps, job->rank, job->first.stamp_ns));
	return interval_log_add(&jobs->job_intervals,
				job_interval_of(job,
						MIN(MAX(started_ns, job->submitted_ns), sampled_ns),
						sampled_ns));
}

void job_interval_prolong(struct jobs *jobs, const struct job *job)
{
	struct interval *interval = interval_log_at(&jobs->job_intervals, job->start.interval);

	if (!interval)
		return;
	interval_log_prolong(&jobs->job_intervals, interval,
			     interval->until_ns + job->last.stamp_ns - job->first.stamp_ns);
	interval->job.exchange = job->group->exchange;
	if (job->group->request_bytes / MEDIA_BYTES_PER_TOKEN > job_guess_prompt_tokens(job))
		interval->job.extras |= 1 << EXTRA_MEDIA;
	interval->job.left_ns = job->group->left_ns;
	if (known(interval->job.left_ns))
		jobs->abandoned_until_ns = MAX(jobs->abandoned_until_ns, interval->job.ended_ns);
}

const struct job *job_interval_oldest_without_token(const struct jobs *jobs)
{
	const struct job *job = jobs->oldest_without_token;

	return job && job->channel_losses == job->group->front_end->channel_losses &&
			       jobs->steps.rank_count <= 1 ?
		       job :
		       NULL;
}

void job_interval_abort(struct jobs *jobs, const struct job *job)
{
	int64_t rank = steps_only_rank(&jobs->steps), aborted_ns = jobs->now_ns;
	const struct step *last = steps_before(&jobs->steps, rank, INT64_MAX);
	const struct interval *before =
		interval_log_at(&jobs->job_intervals, jobs->job_intervals.count);

	/* If the last step left more jobs running than got a token, one of them was in prefill. */
	if (job->outputs || !last || !known(last->waiting) || last->running <= last->outputs ||
	    job != job_interval_oldest_without_token(jobs))
		return;

	struct interval interval = job_interval_of(
		job, MIN(MAX(job->submitted_ns, before ? before->until_ns : UNKNOWN), aborted_ns),
		aborted_ns);

	interval.place = rank;
	steps_mark_prefill(&jobs->steps, rank, interval.from_ns + jobs->steps.clock_offset_ns,
			   INT64_MAX);
	interval_log_add(&jobs->job_intervals, interval);
}
