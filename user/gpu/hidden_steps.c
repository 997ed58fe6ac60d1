/* Builds a batch for each pass from the jobs' stamps, as hidden_steps.h explains. */
#include "gpu/hidden_steps.h"

#include <stdlib.h>

#include "gpu/prefill_times.h"

/* An engine that has run nothing for this long has no job. */
#define IDLE_NS (100 * NS_PER_MS)
/* An aborted job can still run for this long, if the engine does not report its end. */
#define ABORT_NS NS_PER_S
/* A decode takes at most this many times as long as the last one and the prompts since. */
#define MAX_DECODE_GROWTH 3

/* A round is the oldest pass of each of a rank's processes, which ran them together. */
struct round {
	struct process_pass process_passes[MAX_GPU_PROCESSES];
	size_t count;
	bool is_whole; /* every process has its pass, and was traced all through it */
	bool knows_sampler;
	int64_t launched_ns, forward_end_ns, end_ns;
	int64_t forward_ns; /* the longest that the forward part kept any device busy */
	int64_t before_ns;  /* when the round before ended, or tracing began */

	/* What the jobs show. */
	bool awaits_job; /* some job has yet to show whether it was in the round */
	bool may_hold_unknown, may_hold_stopped_job;
};

/* Drops the passes whose counterparts in the other processes were not seen. */
static void catch_up(struct gpu_process *process, int64_t forward_end_ns)
{
	for (const struct pass *pass; (pass = process->passes.closed) && pass->next &&
				      llabs(pass->next->forward_end_ns - forward_end_ns) <
					      forward_end_ns - pass->forward_end_ns;)
		gpu_process_drop_pass(process);
}

static int64_t forward_work_ns(const struct pass *pass)
{
	const struct work *works = (const struct work *)pass->works.data;
	int64_t sum_ns = 0;

	for (size_t i = 0; i < pass->forward_count; i++)
		sum_ns +=
			work_kind_computes(works[i].kind) ? works[i].end_ns - works[i].start_ns : 0;
	return sum_ns;
}

/* Returns false if no process has a pass. */
static bool find_round(struct round *round, const struct pending_step *pending)
{
	const struct process_pass *all = pending->process_passes, *end = all + pending->count;
	int64_t latest_ns = UNKNOWN;

	for (const struct process_pass *each = all; each < end; each++)
		if (each->process->passes.closed)
			latest_ns = MAX(latest_ns, each->process->passes.closed->forward_end_ns);
	if (!known(latest_ns))
		return false;
	*round =
		(struct round){ .is_whole = true, .knows_sampler = true, .launched_ns = INT64_MAX };
	for (const struct process_pass *each = all; each < end; each++) {
		struct gpu_process *process = each->process;

		catch_up(process, latest_ns);

		const struct pass *pass = process->passes.closed;

		if (!pass) {
			round->is_whole &=
				!gpu_process_may_run_model(process, latest_ns, latest_ns);
			continue;
		}
		round->process_passes[round->count++] =
			(struct process_pass){ process, pass, UNKNOWN };
		round->is_whole &= gpu_process_saw_all(process, pass->launched_ns, pass->end_ns);
		round->knows_sampler &= process->passes.knows_sampler;
		round->launched_ns = MIN(round->launched_ns, pass->launched_ns);
		round->forward_end_ns = MAX(round->forward_end_ns, pass->forward_end_ns);
		round->end_ns = MAX(round->end_ns, pass->end_ns);
		round->forward_ns = MAX(round->forward_ns, forward_work_ns(pass));
		round->before_ns =
			MAX(round->before_ns, MAX(process->dropped_end_ns, process->started_ns));
	}
	return true;
}

/* The time by which the job had surely left the engine, or INT64_MAX. */
static int64_t job_end_ns(const struct job *job)
{
	if (job->finish_reason)
		return job->ended_ns;
	return known(job->aborted_ns) ? job->aborted_ns + ABORT_NS : INT64_MAX;
}

/* The job's GPU time, if the passes of its prefill were found; or else NULL. */
static struct gpu_time *followed_time(const struct job *job)
{
	return job->gpu_time && job->gpu_time->is_by_passes ? job->gpu_time : NULL;
}

/* Whether the job had its first token before the round. If not, notes if it may have been in it. */
static bool is_past_prefill(struct round *round, const struct job *job)
{
	if (followed_time(job))
		return job->gpu_time->prefilled_ns < round->forward_end_ns;
	if (job->outputs && job->first.stamp_ns < round->forward_end_ns)
		return true;
	if (job_mark_ns(job, MARK_SCHEDULED) > round->launched_ns)
		return false;
	round->may_hold_unknown = true;
	round->awaits_job |= job_start_is_pending(job) ||
			     (!job->outputs && !job_has_ended(job) && !job_is_released(job));
	return false;
}

static bool has_all_tokens(const struct round *round, const struct job *job)
{
	int64_t ended_ns = job->finish_reason ? job->ended_ns : job->aborted_ns;

	if (known(ended_ns) && round->forward_end_ns > ended_ns + CLOCK_SLACK_NS)
		return true;
	/* With no known sampler, one step may have been cut into several passes. */
	return job->finish_reason && followed_time(job) && round->knows_sampler &&
	       job->gpu_time->decode_passes >= job->tokens - 1;
}

/* Makes a batch of the jobs that were decoding at the round. */
static void gather_decodes(struct round *round, const struct jobs *jobs,
			   const struct pending_step *pending)
{
	for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
		struct batch_member member = { followed_time(job), .tokens = 1,
					       .gets_token = true };

		if (job->submitted_ns > round->launched_ns ||
		    job_end_ns(job) < round->launched_ns ||
		    (job->outputs && job->rank != pending->rank) || !is_past_prefill(round, job))
			continue;
		round->may_hold_unknown |= job->preemptions > 0;
		if (!has_all_tokens(round, job))
			buffer_append(&pending->batch->members, &member, sizeof(member));
		else
			round->may_hold_stopped_job |= !job->finish_reason || !pending->is_sync;
	}
}

/* Replaces the batch with the prompts that were in the round, if there were any. */
static void gather_prompts(struct round *round, const struct pending_step *pending)
{
	struct batch *batch = pending->batch;

	for (struct span *span = pending->batches->spans; span; span = span->next) {
		struct gpu_time *gpu_time = span->gpu_time;

		if (span->rank != pending->rank || span->scheduled_ns > round->launched_ns)
			continue;
		round->awaits_job |= !span->was_sought;
		if (!gpu_time->is_by_passes || gpu_time->prefilled_ns < round->forward_end_ns)
			continue;

		struct batch_member member = { gpu_time, span,
					       MAX(span->tokens / (double)span->steps, 1),
					       !gpu_time->steps_attributed[PHASE_PREFILL],
					       gpu_time->prefilled_ns == round->forward_end_ns };

		/* With some options, the decoding jobs run beside or between chunks. */
		if (!known(batch->scheduled_ns)) {
			round->may_hold_unknown |= batch->members.size > 0;
			batch->members.size = 0;
		}
		buffer_append(&batch->members, &member, sizeof(member));
		batch->scheduled_ns = MAX(batch->scheduled_ns, span->scheduled_ns);
	}
}

/* How many jobs from before the trace were decoding, as far as the steps around the round show. */
static int64_t count_older_jobs(const struct round *round, const struct pending_step *pending)
{
	const struct step *before = steps_before(pending->steps, pending->rank, round->end_ns);
	const struct step *after = steps_after(pending->steps, pending->rank, round->end_ns);
	int64_t members = (int64_t)ITEM_COUNT(struct batch_member, &pending->batch->members);

	return before && after ? MAX(MIN(before->running, after->running) - members, 0) : 0;
}

/* Counts the round as a decode of its jobs. Returns false if it is taken for a prompt instead. */
static bool count_decode(struct hidden_steps *state, const struct round *round,
			 const struct pending_step *pending)
{
	bool is_prompt = round->may_hold_unknown && state->decode_ns &&
			 round->forward_ns > MAX_DECODE_GROWTH * state->decode_ns;

	FOR_EACH_MEMBER (member, pending->batch) {
		if (!member->gpu_time)
			continue;
		member->gpu_time->decode_passes += !is_prompt;
		member->gpu_time->estimated[PHASE_DECODE] |= is_prompt;
	}
	if (!is_prompt)
		state->decode_ns = round->forward_ns;
	if (!state->knows_all_jobs)
		pending->batch->hidden = count_older_jobs(round, pending);
	return !is_prompt;
}

static void share_round(struct hidden_steps *state, struct round *round,
			const struct pending_step *pending)
{
	const struct batch *batch = pending->batch;
	bool has_prompts = known(batch->scheduled_ns), has_followed_job = false;

	if (has_prompts && batch->scheduled_ns > round->before_ns + IDLE_NS)
		state->knows_all_jobs = true;
	else if (!batch->members.size && !round->may_hold_stopped_job && !round->may_hold_unknown)
		state->knows_all_jobs = false;
	round->may_hold_unknown |= !state->knows_all_jobs;
	if (has_prompts && state->decode_ns)
		state->decode_ns += round->forward_ns;
	FOR_EACH_MEMBER (member, batch)
		has_followed_job |= member->gpu_time != NULL;
	if (!has_followed_job || !(has_prompts || count_decode(state, round, pending)))
		return;
	pending->usage->steps++;
	if (!round->is_whole)
		return;
	pending->usage->steps_attributed++;
	shares_attribute(
		&(struct paired_step){ batch, round->process_passes, round->count,
				       .dispatched_ns = batch->scheduled_ns, .before_ns = UNKNOWN,
				       .may_hold_other_job =
					       round->may_hold_unknown ||
					       (round->may_hold_stopped_job && !has_prompts) },
		&(struct earlier_steps){ UNKNOWN });
}

/* A job whose decoding overlaps a gap may have been in passes that were never seen. */
static void mark_gaps(struct hidden_steps *state, const struct jobs *jobs,
		      const struct pending_step *pending, int64_t until_ns)
{
	for (size_t i = 0; i < pending->count; i++) {
		const struct gpu_process *process = pending->process_passes[i].process;

		if (gpu_process_saw_all(process, state->checked_ns, until_ns))
			continue;
		for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
			if (!followed_time(job) || job->rank != pending->rank)
				continue;

			int64_t from_ns = MAX(state->checked_ns, job->gpu_time->prefilled_ns);
			int64_t end_ns = MIN(until_ns, job_end_ns(job));

			job->gpu_time->may_lack_passes |=
				from_ns <= end_ns && !gpu_process_saw_all(process, from_ns, end_ns);
		}
	}
	state->checked_ns = MAX(state->checked_ns, until_ns);
}

int64_t hidden_steps_advance(struct hidden_steps *state, const struct jobs *jobs,
			     struct pending_step *pending, int64_t until_ns, int64_t give_up_ns)
{
	struct batch *batch = pending->batch;
	struct round round;

	pending->is_sync = steps_are_sync(pending->steps);
	for (struct span *span = pending->batches->spans; span; span = span->next)
		if (span->rank == pending->rank && !span->was_sought && span->until_ns < until_ns)
			prefill_times_find(span, pending->process_passes, pending->count,
					   pending->is_sync);
	while (find_round(&round, pending)) {
		batch->members.size = batch->hidden = 0;
		batch->scheduled_ns = UNKNOWN;
		gather_decodes(&round, jobs, pending);
		gather_prompts(&round, pending);
		if (round.end_ns >= until_ns ||
		    (round.awaits_job && round.launched_ns > give_up_ns)) {
			until_ns = MIN(until_ns, round.launched_ns - 1);
			break;
		}
		share_round(state, &round, pending);
		for (size_t i = 0; i < round.count; i++)
			gpu_process_drop_pass(round.process_passes[i].process);
	}
	mark_gaps(state, jobs, pending, MIN(until_ns, jobs->now_ns));
	return until_ns;
}
