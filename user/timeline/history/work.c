/* Puts each prompt in the steps that computed it. */
#include "timeline/history/work.h"

#include <utlist.h>

#include "timeline/jobs.h"

/* Stands for the length of a prompt that the engine has not shown. No step holds more. */
#define UNSIZED_TOKENS (1 << 24)
/* A dropped job can have been in no more than its last this many steps. */
#define MOST_CHUNKS 512
/* With more unplaced jobs than this, any of them may have been in a step. */
#define MOST_UNPLACED_EXAMINED 64
/* No engine cuts a prompt into smaller chunks by default. */
#define LEAST_CHUNK_TOKENS 2048
/* An engine that starts no job for this long after one was aborted may simply have been idle. */
#define FORGET_DROPPED_NS (5 * NS_PER_S)

static bool is_inferred(const struct jobs *jobs)
{
	return jobs->inferred_steps.rank_count;
}

const struct steps *work_steps(const struct jobs *jobs)
{
	return is_inferred(jobs) ? &jobs->inferred_steps : &jobs->steps;
}

int64_t work_rank(const struct jobs *jobs, int64_t rank)
{
	return is_inferred(jobs) ? 0 : rank;
}

static struct step_work *work_of(const struct step *step)
{
	return (struct step_work *)&step->work;
}

static int64_t submitted_stamp_ns(const struct jobs *jobs, const struct job *job)
{
	return job->submitted_ns + jobs->steps.clock_offset_ns;
}

/* An idle engine always has an adapter slot free, but it may wait for a grammar or a KV cache. */
static bool idle_engine_would_start(const struct job *job)
{
	return !job->deferral || job->deferral == DEFERRAL_LORA;
}

/* An engine that reports no steps shows each start at once, and others only with the first token.
 */
static bool may_have_started(const struct jobs *jobs, const struct job *job, int64_t stamp_ns)
{
	int64_t scheduled_ns = job_mark_ns(job, MARK_SCHEDULED);

	return known(scheduled_ns) ? scheduled_ns < stamp_ns : !is_inferred(jobs);
}

static int64_t tokens_of(const struct job *job)
{
	return job->prompt_tokens > 0 ? MIN(job->prompt_tokens, UNSIZED_TOKENS) : UNSIZED_TOKENS;
}

void step_work_add_possible(struct step_work *work, int64_t tokens)
{
	work->most.tokens += (float)tokens;
	work->most.context += (float)tokens * (float)tokens / 2;
	work->has_unseen_prompt |= tokens > 0;
}

void work_submit(struct jobs *jobs, struct job *job)
{
	struct work_state *work = &jobs->work;

	if (!work->unplaced && job->submitted_ns - work->dropped_ns > FORGET_DROPPED_NS)
		work->unanswered_ns = 0;
	if (!work->unanswered_ns && idle_engine_would_start(job))
		work->unanswered_ns = submitted_stamp_ns(jobs, job);
	job->work.found_idle = !work->dropped_tokens[0] && !jobs->in_stage[JOB_HAS_TOKEN] &&
			       jobs->in_stage[JOB_HAS_NO_TOKEN] == 1;
	job->work.tokens = tokens_of(job);
	work->unplaced_tokens += job->work.tokens;
	DL_APPEND2(work->unplaced, job, work.prev, work.next);
}

static struct step_work next_work(const struct work_state *work)
{
	struct step_work next = { .wanted_ns = work->unanswered_ns ?: INT64_MAX,
				  .started_ns = UNKNOWN };

	next.mean_context = (float)work->context_tokens / (float)MAX(work->context_jobs, 1);
	step_work_add_possible(&next, work->dropped_tokens[0]);
	return next;
}

struct step_work work_in_flight(const struct jobs *jobs)
{
	struct step_work next = next_work(&jobs->work);

	step_work_add_possible(&next, jobs->work.unplaced_tokens);
	return next;
}

void work_take_step(struct jobs *jobs, struct steps *steps, int64_t rank, int64_t stamp_ns)
{
	const struct step *step = steps_before(steps, rank, stamp_ns + 1),
			  *before = steps_before(steps, rank, stamp_ns);
	struct work_state *work = &jobs->work;

	if (!step)
		return;
	*work_of(step) = next_work(work);
	work_of(step)->has_missed_events =
		work->hidden_until_ns > (before ? before->stamp_ns - steps->clock_offset_ns : 0);
	work->dropped_tokens[0] = work->dropped_tokens[1];
	work->dropped_tokens[1] = work->unanswered_ns = 0;
	work->context_tokens = work->context_jobs = 0;
}

void work_miss_events(struct jobs *jobs, int64_t until_ns)
{
	jobs->work.hidden_until_ns = MAX(jobs->work.hidden_until_ns, until_ns);
}

static void note_stream(const struct steps *steps, const struct job *job, const struct event *event)
{
	const typeof(event->output) *output = &event->output;

	if (!steps->has_gaps || !job->outputs || output->tokens > 1 || output->finish_reason)
		return;

	const struct step *step = steps_before(
		steps, output->rank, steps_stamp_of(steps, output->rank, output->stamp_ns) + 1);

	if (step)
		work_of(step)->continues_stream = true;
}

void work_take_output(struct jobs *jobs, const struct job *job, const struct event *output)
{
	struct work_state *work = &jobs->work;

	if (!job) {
		/* The inferred steps leave such a job out. */
		if (is_inferred(jobs))
			work_miss_events(jobs, jobs->now_ns + 1);
		return;
	}
	work->context_tokens += MIN(job_guess_prompt_tokens(job) + job->tokens, UNSIZED_TOKENS);
	work->context_jobs++;
	note_stream(&jobs->steps, job, output);
	if (!is_inferred(jobs))
		return;
	/* The steps of two engines cannot be told apart. */
	if (work->inferred_pid && work->inferred_pid != job->group->front_end->pid)
		work_miss_events(jobs, INT64_MAX);
	work->inferred_pid = job->group->front_end->pid;
}

/* Returns false if the job was not among the unplaced. */
static bool remove_unplaced(struct work_state *work, struct job *job)
{
	if (!job->work.prev)
		return false;
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	DL_DELETE2(work->unplaced, job, work.prev, work.next);
	job->work.prev = NULL;
	work->unplaced_tokens -= job->work.tokens;
	return true;
}

/* Adds the tokens to every step that overlaps that time, on each rank but one. */
static void add_possible(const struct steps *steps, int64_t other_than_rank, int64_t from_ns,
			 int64_t until_ns, int64_t tokens)
{
	for (int64_t rank = 0, seen = 0; seen < steps->rank_count; rank++) {
		seen += !!steps->ranks[rank];
		if (!steps->ranks[rank] || rank == other_than_rank)
			continue;

		int64_t since_ns = MAX(from_ns, steps_back_ns(steps, rank, until_ns, MOST_CHUNKS));

		for (const struct step *step = steps_after(steps, rank, since_ns - 1); step;
		     step = step->stamp_ns < until_ns ? steps_next(steps, rank, step) : NULL)
			step_work_add_possible(work_of(step), tokens);
	}
}

void work_drop(struct jobs *jobs, struct job *job)
{
	struct work_state *work = &jobs->work;
	int64_t from_ns = MAX(submitted_stamp_ns(jobs, job), work->overtaken_ns);

	if (!remove_unplaced(work, job) || !may_have_started(jobs, job, INT64_MAX))
		return;
	add_possible(work_steps(jobs), UNKNOWN, from_ns, INT64_MAX, job->work.tokens);
	work->dropped_tokens[0] += job->work.tokens;
	work->dropped_tokens[1] += job->work.tokens;
	work->dropped_ns = jobs->now_ns;
}

void work_recompute(struct jobs *jobs, const struct job *job, int64_t from_ns, int64_t until_ns)
{
	const struct steps *steps = work_steps(jobs);
	int64_t rank = work_rank(jobs, job->rank);

	for (const struct step *step = steps_after(steps, rank, from_ns);
	     step && step->stamp_ns <= until_ns; step = steps_next(steps, rank, step))
		work_of(step)->is_unknown = true;
}

/* The most tokens of a prompt that one of its steps can have held. */
static int64_t largest_chunk(const struct jobs *jobs, int64_t tokens, int64_t chunks,
			     const struct step *first)
{
	/* All chunks are as large as the engine allows, but for the last and a shared first. */
	int64_t whole_chunks = chunks - 1 - (first->work.even.tokens > 0);

	/* Such a step can be several real ones. */
	return is_inferred(jobs) || jobs->steps.has_gaps ? tokens : tokens / MAX(whole_chunks, 1);
}

static bool has_other_job(const struct step *step, bool gave_own_token)
{
	return step->outputs > gave_own_token || step->work.even.tokens > 0;
}

static bool ever_has_other_job(const struct steps *steps, int64_t rank, const struct step *step,
			       int64_t chunks)
{
	for (; chunks--; step = steps_next(steps, rank, step))
		if (has_other_job(step, !chunks))
			return true;
	return false;
}

static bool changes_adapter(struct work_state *work, const struct job *job)
{
	uint32_t last = work->last_adapter;

	work->last_adapter = job->adapter_key ?: last;
	return work->last_adapter != last;
}

static void place_start(struct jobs *jobs, const struct job *job, const struct step *first,
			int64_t most_tokens)
{
	const struct steps *steps = work_steps(jobs);
	const struct step *before =
		steps_before(steps, work_rank(jobs, job->rank), first->stamp_ns);
	struct step_work *work = work_of(first);
	bool is_change = changes_adapter(&jobs->work, job);

	if (!known(work->started_ns) || job->start.stamp_ns < work->started_ns)
		work->started_ns = job->start.stamp_ns;
	if (idle_engine_would_start(job))
		work->wanted_ns = MIN(work->wanted_ns, submitted_stamp_ns(jobs, job));
	if (steps->has_gaps && job->work.found_idle && idle_engine_would_start(job)) {
		work->ends_idleness = true;
		work->wanted_ns = submitted_stamp_ns(jobs, job);
	}
	work->changes_adapter |= is_change;
	if (!before || steps_are_sync(steps) || before->stamp_ns < job->start.stamp_ns)
		return;
	work_of(before)->launched.tokens += (float)most_tokens;
	work_of(before)->launched.context += (float)most_tokens * (float)tokens_of(job);
	work_of(before)->changes_adapter |= is_change;
}

static void place_chunks(struct jobs *jobs, const struct job *job, const struct step *first,
			 int64_t chunks)
{
	const struct steps *steps = work_steps(jobs);
	int64_t cached = MIN(MAX(job->cached_tokens, 0), tokens_of(job) - 1);
	int64_t tokens = tokens_of(job) - cached, most = largest_chunk(jobs, tokens, chunks, first);
	float share = (float)tokens / (float)chunks;
	bool has_company = ever_has_other_job(steps, work_rank(jobs, job->rank), first, chunks);
	const struct step *step = first;

	place_start(jobs, job, first, most);
	for (int64_t chunk = 0; chunk < chunks; chunk++) {
		struct step_work *work = work_of(step);
		/* An engine may give a prompt far larger chunks once it is alone. */
		int64_t held =
			has_company && !has_other_job(step, chunk + 1 == chunks) ? tokens : most;

		work->even.tokens += share;
		work->even.context += share * ((float)cached + share * ((float)chunk + 0.5F));
		work->most.tokens += (float)held;
		work->most.context +=
			(float)held * (float)(cached + MIN(tokens, held * (chunk + 1)));
		work->is_unknown |= job->preemptions || tokens_of(job) == UNSIZED_TOKENS;
		work->runs_into_next |= chunk + 1 < chunks;
		work->first_tokens += chunk + 1 == chunks;
		step = steps_next(steps, work_rank(jobs, job->rank), step);
	}
	add_possible(steps, work_rank(jobs, job->rank), job->start.stamp_ns, job->first.stamp_ns,
		     most);
}

/*
 * Whether the engine may have computed much of the prompt in other steps than those from its start
 * to its first token. That token's step is hidden if the token came with later ones.
 */
static bool may_be_misplaced(const struct jobs *jobs, const struct job *job)
{
	const struct steps *steps = &jobs->steps;

	if (steps->has_gaps && job->tokens > job->outputs)
		return true;
	return job->start.is_presumed &&
	       tokens_of(job) > limit_or(&steps->limits, LIMIT_TOKENS, LEAST_CHUNK_TOKENS) &&
	       job->start.stamp_ns > submitted_stamp_ns(jobs, job);
}

void work_place(struct jobs *jobs, struct job *job)
{
	const struct steps *steps = work_steps(jobs);
	int64_t rank = work_rank(jobs, job->rank), started_ns = job->start.stamp_ns;
	int64_t first_token_ns = steps_stamp_of(steps, rank, job->first.stamp_ns);
	int64_t chunks =
		known(started_ns) ? steps_between(steps, rank, started_ns, first_token_ns) : 0;
	bool was_oldest = job == jobs->work.unplaced;

	if (!chunks || may_be_misplaced(jobs, job)) {
		work_drop(jobs, job);
		return;
	}
	remove_unplaced(&jobs->work, job);
	if (was_oldest && !job->deferral && steps->rank_count == 1)
		jobs->work.overtaken_ns = MAX(jobs->work.overtaken_ns, started_ns);
	place_chunks(jobs, job, steps_after(steps, rank, started_ns), chunks);
}

int64_t work_settled_ns(const struct jobs *jobs)
{
	const struct job *oldest = jobs->work.unplaced;

	return oldest ? MAX(submitted_stamp_ns(jobs, oldest), jobs->work.overtaken_ns) : INT64_MAX;
}

int64_t work_unplaced_tokens(const struct jobs *jobs, int64_t stamp_ns)
{
	int64_t tokens = 0, count = 0;

	for (const struct job *job = jobs->work.unplaced;
	     job && submitted_stamp_ns(jobs, job) < stamp_ns; job = job->work.next) {
		if (++count > MOST_UNPLACED_EXAMINED)
			return jobs->work.unplaced_tokens;
		tokens += may_have_started(jobs, job, stamp_ns) ? job->work.tokens : 0;
	}
	return tokens;
}
