/*
 * A pass is never matched to a step by time alone, since an async engine can finish pass N+1 before
 * it reports step N. Two bounds hold: a pass is launched after its step could have been dispatched,
 * and its forward part ends before the step's stamp. Where they leave one pass, or the engine was
 * idle, the order is known from there on. Until then nothing is paired.
 */
#include "gpu/gpu.h"

#include <stdlib.h>
#include <utlist.h>

#include "gpu/prefill_times.h"

/* For a step's other messages, and for its jobs to settle. */
#define CHANNEL_WAIT_NS (50 * NS_PER_MS)
#define RECORDS_WAIT_NS (5 * NS_PER_S)
/* For the first token of a job that may have been in it. */
#define MEMBER_WAIT_NS (30 * NS_PER_S)
/* A pass or an output waits this long for its step. */
#define STEP_WAIT_NS (10 * NS_PER_S)
/* The most that an engine takes between reporting a step and scheduling another. */
#define BETWEEN_STEPS_NS (2 * NS_PER_MS)
/* How late CUPTI may put the end of a kernel. */
#define CLOCK_SLACK_NS (250 * NS_PER_US)

struct rank {
	int64_t settled_ns; /* the last step's stamp */
	int64_t dispatched_ns;
	struct precedent precedent;
	bool ended_jobs, ran_for_nobody; /* the last step did */
};

struct gpu {
	struct jobs *jobs;
	struct gpu_usage *usage;
	struct source *sources;
	size_t source_count;
	struct batch batch;
	struct rank ranks[MAX_RANKS];
};

/* One step as it is settled. Times are the host's. */
struct turn {
	struct gpu *gpu;
	int64_t rank;
	const struct step *step, *before;
	int64_t stamp_ns, dispatched_ns;
	bool is_sync;
	size_t count;
	struct pairing pairings[MAX_GPU_SOURCES];
};

struct gpu *gpu_new(struct jobs *jobs, struct gpu_usage *usage)
{
	struct gpu *gpu = xzalloc(sizeof(*gpu));

	gpu->jobs = jobs;
	gpu->usage = usage;
	for (size_t i = 0; i < MAX_RANKS; i++)
		gpu->ranks[i].precedent.end_ns = UNKNOWN;
	jobs->batches.enabled = true;
	return gpu;
}

void gpu_free(struct gpu *gpu)
{
	struct source *source, *next;

	if (!gpu)
		return;
	LL_FOREACH_SAFE (gpu->sources, source, next)
		source_free(source);
	buffer_free(&gpu->batch.members);
	free(gpu);
}

static int64_t to_host_ns(const struct gpu *gpu, int64_t stamp_ns)
{
	return known(stamp_ns) ? stamp_ns - gpu->jobs->steps.clock_offset_ns : UNKNOWN;
}

static int64_t rank_of(const struct gpu *gpu, const struct source *source)
{
	return known(source->rank) ? source->rank : steps_only_rank(&gpu->jobs->steps);
}

static size_t most_works(const struct gpu *gpu)
{
	return MAX_GPU_WORKS / MAX(gpu->source_count, 1);
}

void gpu_miss_steps(struct gpu *gpu, int64_t time_ns)
{
	for (struct source *source = gpu->sources; source; source = source->next) {
		const struct step *last =
			steps_before(&gpu->jobs->steps, rank_of(gpu, source), INT64_MAX);

		source_spoil(source, last ? to_host_ns(gpu, last->stamp_ns) : 0, time_ns);
	}
}

void gpu_take(struct gpu *gpu, const struct event *event)
{
	struct source *source;

	LL_SEARCH_SCALAR(gpu->sources, source, pid, event->pid);
	if (!source && gpu->source_count < MAX_GPU_SOURCES) {
		source = source_new(event->pid, gpu->usage);
		LL_APPEND(gpu->sources, source);
		gpu->source_count++;
	}
	if (!source)
		return;
	source_take(source, event);
	/* A damaged capture may have no watermarks. */
	if (source->held_count > 2 * most_works(gpu)) {
		source_order(source, event->time_ns, most_works(gpu));
		source_forget(source, 0, most_works(gpu));
	}
}

/* Finds the rank's processes, and returns whether any was being traced at the step. */
static bool find_sources(struct turn *turn)
{
	bool is_traced = false;

	turn->count = 0;
	for (struct source *source = turn->gpu->sources; source; source = source->next) {
		if (source->state == GPU_WAITING || rank_of(turn->gpu, source) != turn->rank)
			continue;
		turn->pairings[turn->count++] = (struct pairing){ source };
		is_traced |=
			source->started_ns < turn->stamp_ns && turn->stamp_ns < source->stopped_ns;
	}
	return is_traced && turn->gpu->jobs->steps.scheduling != SCHEDULING_DEEP;
}

static bool ends_in_time(const struct turn *turn, const struct pass *pass)
{
	return pass && pass->forward_end_ns <= turn->stamp_ns + CLOCK_SLACK_NS;
}

/* Whether every pass that could be the step's has been cut. */
static bool has_records(const struct turn *turn, const struct source *source)
{
	const struct pass *passes = source->passes.closed;

	return source_frontier_ns(source) > turn->stamp_ns ||
	       (passes && !ends_in_time(turn, passes->prev));
}

static bool is_ready(const struct turn *turn, int64_t now_ns)
{
	const struct step *step = turn->step;
	int64_t seen_ns = to_host_ns(turn->gpu, step->seen_ns);

	for (size_t i = 0; i < turn->count; i++)
		if (!has_records(turn, turn->pairings[i].source) &&
		    seen_ns > now_ns - RECORDS_WAIT_NS)
			return false;
	return seen_ns < now_ns - CHANNEL_WAIT_NS;
}

static bool awaits_member(const struct turn *turn, int64_t now_ns)
{
	/* An estimate for this step is better than no room for the next ones. */
	for (size_t i = 0; i < turn->count; i++)
		if (turn->pairings[i].source->passes.work_count > most_works(turn->gpu) / 2)
			return false;
	return turn->gpu->batch.hidden &&
	       to_host_ns(turn->gpu, turn->step->seen_ns) > now_ns - MEMBER_WAIT_NS &&
	       jobs_any_silent(turn->gpu->jobs, turn->step->stamp_ns);
}

/* A time before which the step had not been dispatched. */
static int64_t earliest_dispatch_ns(const struct turn *turn)
{
	const struct gpu *gpu = turn->gpu;
	const struct step *bound = turn->before;

	if (known(turn->step->scheduled_ns))
		return to_host_ns(gpu, turn->step->scheduled_ns);
	/* An async engine dispatches a step as soon as it has reported the last but one. */
	if (bound && !turn->is_sync && (bound->running || !gpu->batch.members.size))
		bound = steps_before(&gpu->jobs->steps, turn->rank, bound->stamp_ns);
	return MAX(
		gpu->ranks[turn->rank].dispatched_ns,
		to_host_ns(gpu, MAX(bound ? bound->stamp_ns : UNKNOWN, gpu->batch.scheduled_ns)));
}

static size_t work_count(const struct pass *pass)
{
	return ITEM_COUNT(struct work, &pass->works);
}

/* Drops the passes that are too old for the step, and gives the first that may be its. */
static const struct pass *first_candidate(const struct turn *turn, struct source *source)
{
	struct passes *passes = &source->passes;

	while (passes->closed) {
		/* A draft model that copies its tokens makes a pass of its own, but a far shorter
		 * one. */
		bool is_draft = passes->knows_sampler && !passes->knows_rows &&
				work_count(passes->closed) < source->least_works / 3;

		if (!is_draft && passes->closed->launched_ns >= turn->dispatched_ns)
			break;
		passes_drop(passes);
		source->in_step &= is_draft;
	}
	return ends_in_time(turn, passes->closed) ? passes->closed : NULL;
}

static const struct pass *find_pass(const struct turn *turn, struct source *source)
{
	struct passes *passes = &source->passes;

	if (!first_candidate(turn, source) ||
	    !source_saw_all(source, turn->dispatched_ns, turn->stamp_ns))
		return NULL;
	/* With no sampler to go by, a step may have been cut at other copies too. */
	while (turn->is_sync && !passes->knows_sampler && ends_in_time(turn, passes->closed->next))
		passes_join(passes);

	const struct pass *pass = passes->closed;
	bool knows_order = source->in_step || turn->is_sync || known(turn->step->scheduled_ns) ||
			   !turn->before || !turn->before->running;

	if (pass->has_rows && pass->rows < turn->gpu->batch.outputs)
		return NULL;
	/* The next step may run for longer than its records are waited for. */
	if (passes->knows_sampler && knows_order)
		return pass;
	return has_records(turn, source) && (knows_order || !ends_in_time(turn, pass->next)) ?
		       pass :
		       NULL;
}

/* The latest end among the first candidates, or UNKNOWN if there is none. */
static int64_t candidate_end_ns(const struct turn *turn)
{
	int64_t end_ns = UNKNOWN;

	for (size_t i = 0; i < turn->count; i++) {
		const struct pass *pass = first_candidate(turn, turn->pairings[i].source);

		end_ns = MAX(end_ns, pass ? pass->end_ns : UNKNOWN);
	}
	return end_ns;
}

static void set_in_step(const struct turn *turn, bool in_step)
{
	for (size_t i = 0; i < turn->count; i++)
		turn->pairings[i].source->in_step = in_step;
}

/*
 * An async engine learns a step late that its last job has stopped. It runs that step for nobody,
 * and then an empty one, which looks like the first chunk of a prompt that came meanwhile.
 */
static bool is_clean_up(const struct turn *turn, const struct rank *rank, bool has_candidate)
{
	const struct batch *batch = &turn->gpu->batch;
	const struct step *before = turn->before;

	return !turn->is_sync && !known(turn->step->members) && !batch->outputs && before &&
	       !before->gave_tokens && !before->running &&
	       batch->scheduled_ns - before->stamp_ns < BETWEEN_STEPS_NS &&
	       (!has_candidate || rank->ran_for_nobody);
}

static void attribute(struct turn *turn, struct rank *rank)
{
	struct gpu *gpu = turn->gpu;
	struct paired_step step = {
		.batch = &gpu->batch,
		.pairings = turn->pairings,
		.dispatched_ns = turn->dispatched_ns,
		.before_ns = turn->before ? to_host_ns(gpu, turn->before->stamp_ns) : UNKNOWN,
		.clock_offset_ns = gpu->jobs->steps.clock_offset_ns,
		.is_dispatch_known = known(turn->step->scheduled_ns),
		.may_run_on = rank->ended_jobs && !turn->is_sync && !known(turn->step->members),
	};
	size_t count = 0, found = 0;

	for (size_t i = 0; i < turn->count; i++) {
		struct source *source = turn->pairings[i].source;

		/* One that has been watched all along and has run no step is not the model's. */
		if (!source->has_passes && has_records(turn, source) &&
		    source_saw_all(source, turn->dispatched_ns, turn->stamp_ns))
			continue;
		turn->pairings[count] = (struct pairing){ source, find_pass(turn, source) };
		found += source->in_step = turn->pairings[count++].pass;
	}
	gpu->usage->steps++;
	if (found && found == count) {
		gpu->usage->steps_attributed++;
		step.count = count;
		shares_pay(&step, &rank->precedent);
	} else {
		rank->precedent.end_ns = UNKNOWN;
	}
	for (struct pairing *pairing = turn->pairings; pairing < turn->pairings + count;
	     pairing++) {
		struct source *source = pairing->source;

		if (!pairing->pass)
			continue;
		source->least_works =
			MIN(source->least_works ?: SIZE_MAX, work_count(pairing->pass));
		passes_drop(&source->passes);
	}
}

/* Those that had their first token by this step. */
static void date_prompts(const struct turn *turn)
{
	const struct jobs *jobs = turn->gpu->jobs;

	for (const struct span *span = jobs->batches.spans; span; span = span->next)
		if (span->rank == turn->rank && span->until_ns <= turn->step->stamp_ns)
			prompt_date(span, turn->pairings, turn->count,
				    jobs->steps.scheduling == SCHEDULING_SYNC);
}

/* False if the step has to wait. */
static bool settle(struct turn *turn, int64_t now_ns)
{
	struct gpu *gpu = turn->gpu;
	struct steps *steps = &gpu->jobs->steps;
	struct rank *rank = &gpu->ranks[turn->rank];

	turn->stamp_ns = to_host_ns(gpu, turn->step->stamp_ns);
	if (!find_sources(turn))
		return true;
	if (!is_ready(turn, now_ns))
		return false;
	if (steps->has_gaps) {
		date_prompts(turn);
		return true;
	}
	batches_gather(&gpu->jobs->batches, steps, turn->rank, turn->step, &gpu->batch);
	if (awaits_member(turn, now_ns))
		return false;
	turn->before = steps_before(steps, turn->rank, turn->step->stamp_ns);
	turn->is_sync = steps_are_sync(steps);
	turn->dispatched_ns = rank->dispatched_ns = earliest_dispatch_ns(turn);

	if (!gpu->batch.hidden && !known(turn->step->members))
		gpu->batch.hidden =
			batches_any_abort(&gpu->jobs->batches, turn->dispatched_ns, turn->stamp_ns);

	int64_t end_ns = candidate_end_ns(turn);
	/* With no rider it is a clean-up that ran nothing, or work for jobs that are gone. */
	bool ran_for_nobody = !gpu->batch.members.size && known(end_ns);

	if (ran_for_nobody) {
		set_in_step(turn, false);
		rank->precedent.end_ns = end_ns;
	} else if (gpu->batch.members.size && is_clean_up(turn, rank, known(end_ns))) {
		batches_skip(&gpu->batch, turn->step);
		set_in_step(turn, true);
	} else if (gpu->batch.members.size) {
		attribute(turn, rank);
	}
	rank->ran_for_nobody = ran_for_nobody;
	rank->ended_jobs = gpu->batch.last_outputs;
	return true;
}

/* Returns the time of the first step that has to wait. */
static int64_t advance_rank(struct turn *turn, int64_t now_ns)
{
	struct jobs *jobs = turn->gpu->jobs;
	struct rank *rank = &turn->gpu->ranks[turn->rank];

	while ((turn->step = steps_after(&jobs->steps, turn->rank, rank->settled_ns))) {
		if (!settle(turn, now_ns))
			return MIN(turn->stamp_ns - 1, now_ns);
		rank->settled_ns = turn->step->stamp_ns;
		batches_forget(&jobs->batches, &jobs->steps, turn->rank, rank->settled_ns);
	}
	if (jobs->batches.outputs[turn->rank].size)
		batches_forget(&jobs->batches, &jobs->steps, turn->rank,
			       now_ns - STEP_WAIT_NS + jobs->steps.clock_offset_ns);
	return now_ns;
}

int64_t gpu_advance(struct gpu *gpu, int64_t now_ns)
{
	struct turn turn = { gpu };
	int64_t settled_ns = now_ns;

	for (struct source *source = gpu->sources; source; source = source->next)
		source_order(source, now_ns, most_works(gpu));
	for (turn.rank = 0; turn.rank < MAX_RANKS; turn.rank++) {
		int64_t waiting_ns = advance_rank(&turn, now_ns);

		settled_ns = MIN(settled_ns, waiting_ns);
	}
	for (struct source *source = gpu->sources; source; source = source->next)
		source_forget(source, settled_ns - STEP_WAIT_NS, most_works(gpu));
	return settled_ns;
}
