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

struct rank_state {
	int64_t done_ns; /* the last step's stamp */
	int64_t dispatched_ns;
	struct earlier_steps earlier;
	bool ended_jobs, had_no_members; /* the last step did */
};

struct gpu {
	struct jobs *jobs;
	struct gpu_usage *usage;
	struct gpu_process *processes;
	size_t process_count;
	struct batch batch;
	struct rank_state ranks[MAX_RANKS];
};

/* One step as it is settled. Times are the host's. */
struct pending_step {
	struct gpu *gpu;
	int64_t rank;
	const struct step *step, *before;
	int64_t stamp_ns, dispatched_ns;
	bool is_sync;
	size_t count;
	struct process_pass process_passes[MAX_GPU_PROCESSES];
};

struct gpu *gpu_new(struct jobs *jobs, struct gpu_usage *usage)
{
	struct gpu *gpu = xzalloc(sizeof(*gpu));

	gpu->jobs = jobs;
	gpu->usage = usage;
	for (size_t i = 0; i < MAX_RANKS; i++)
		gpu->ranks[i].earlier.end_ns = UNKNOWN;
	jobs->batches.enabled = true;
	return gpu;
}

void gpu_free(struct gpu *gpu)
{
	struct gpu_process *process, *next;

	if (!gpu)
		return;
	LL_FOREACH_SAFE (gpu->processes, process, next)
		gpu_process_free(process);
	buffer_free(&gpu->batch.members);
	free(gpu);
}

static int64_t to_host_ns(const struct gpu *gpu, int64_t stamp_ns)
{
	return known(stamp_ns) ? stamp_ns - gpu->jobs->steps.clock_offset_ns : UNKNOWN;
}

static int64_t rank_of(const struct gpu *gpu, const struct gpu_process *process)
{
	return known(process->rank) ? process->rank : steps_only_rank(&gpu->jobs->steps);
}

static size_t work_limit(const struct gpu *gpu)
{
	return MAX_GPU_WORKS / MAX(gpu->process_count, 1);
}

void gpu_miss_steps(struct gpu *gpu, int64_t time_ns)
{
	for (struct gpu_process *process = gpu->processes; process; process = process->next) {
		const struct step *last =
			steps_before(&gpu->jobs->steps, rank_of(gpu, process), INT64_MAX);

		gpu_process_mark_gap(process, last ? to_host_ns(gpu, last->stamp_ns) : 0, time_ns);
	}
}

void gpu_take(struct gpu *gpu, const struct event *event)
{
	struct gpu_process *process;

	LL_SEARCH_SCALAR(gpu->processes, process, pid, event->pid);
	if (!process && gpu->process_count < MAX_GPU_PROCESSES) {
		process = gpu_process_new(event->pid, gpu->usage);
		LL_APPEND(gpu->processes, process);
		gpu->process_count++;
	}
	if (!process)
		return;
	gpu_process_take(process, event);
	/* A damaged capture may have no watermarks. */
	if (process->held_count > 2 * work_limit(gpu)) {
		launches_release(process, event->time_ns, work_limit(gpu));
		gpu_process_forget(process, 0, work_limit(gpu));
	}
}

/* Finds the rank's processes, and returns whether any was being traced at the step. */
static bool find_processes(struct pending_step *pending)
{
	bool is_traced = false;

	pending->count = 0;
	for (struct gpu_process *process = pending->gpu->processes; process;
	     process = process->next) {
		if (process->state == GPU_WAITING ||
		    rank_of(pending->gpu, process) != pending->rank)
			continue;
		pending->process_passes[pending->count++] = (struct process_pass){ process };
		is_traced |= process->started_ns < pending->stamp_ns &&
			     pending->stamp_ns < process->stopped_ns;
	}
	return is_traced && pending->gpu->jobs->steps.scheduling != SCHEDULING_DEEP;
}

static bool ends_in_time(const struct pending_step *pending, const struct pass *pass)
{
	return pass && pass->forward_end_ns <= pending->stamp_ns + CLOCK_SLACK_NS;
}

/* Whether every pass that could be the step's has been cut. */
static bool has_records(const struct pending_step *pending, const struct gpu_process *process)
{
	const struct pass *passes = process->passes.closed;

	return launches_released_until_ns(process) > pending->stamp_ns ||
	       (passes && !ends_in_time(pending, passes->prev));
}

static bool is_ready(const struct pending_step *pending, int64_t now_ns)
{
	const struct step *step = pending->step;
	int64_t seen_ns = to_host_ns(pending->gpu, step->seen_ns);

	for (size_t i = 0; i < pending->count; i++)
		if (!has_records(pending, pending->process_passes[i].process) &&
		    seen_ns > now_ns - RECORDS_WAIT_NS)
			return false;
	return seen_ns < now_ns - CHANNEL_WAIT_NS;
}

static bool awaits_member(const struct pending_step *pending, int64_t now_ns)
{
	/* An estimate for this step is better than no room for the next ones. */
	for (size_t i = 0; i < pending->count; i++)
		if (pending->process_passes[i].process->passes.work_count >
		    work_limit(pending->gpu) / 2)
			return false;
	return pending->gpu->batch.hidden &&
	       to_host_ns(pending->gpu, pending->step->seen_ns) > now_ns - MEMBER_WAIT_NS &&
	       jobs_any_silent(pending->gpu->jobs, pending->step->stamp_ns);
}

/* A time before which the step had not been dispatched. */
static int64_t earliest_dispatch_ns(const struct pending_step *pending)
{
	const struct gpu *gpu = pending->gpu;
	const struct step *bound = pending->before;

	if (known(pending->step->scheduled_ns))
		return to_host_ns(gpu, pending->step->scheduled_ns);
	/* An async engine dispatches a step as soon as it has reported the last but one. */
	if (bound && !pending->is_sync && (bound->running || !gpu->batch.members.size))
		bound = steps_before(&gpu->jobs->steps, pending->rank, bound->stamp_ns);
	return MAX(
		gpu->ranks[pending->rank].dispatched_ns,
		to_host_ns(gpu, MAX(bound ? bound->stamp_ns : UNKNOWN, gpu->batch.scheduled_ns)));
}

static size_t work_count(const struct pass *pass)
{
	return ITEM_COUNT(struct work, &pass->works);
}

/* Drops the passes that are too old for the step, and gives the first that may be its. */
static const struct pass *first_candidate(const struct pending_step *pending,
					  struct gpu_process *process)
{
	struct passes *passes = &process->passes;

	while (passes->closed) {
		/* A draft model that copies its tokens makes a pass of its own, but a far shorter
		 * one. */
		bool is_draft = passes->knows_sampler && !passes->knows_batch_size &&
				work_count(passes->closed) < process->shortest_pass / 3;

		if (!is_draft && passes->closed->launched_ns >= pending->dispatched_ns)
			break;
		passes_drop(passes);
		process->is_aligned &= is_draft;
	}
	return ends_in_time(pending, passes->closed) ? passes->closed : NULL;
}

static const struct pass *find_pass(const struct pending_step *pending, struct gpu_process *process)
{
	struct passes *passes = &process->passes;

	if (!first_candidate(pending, process) ||
	    !gpu_process_saw_all(process, pending->dispatched_ns, pending->stamp_ns))
		return NULL;
	/* With no sampler to go by, a step may have been cut at other copies too. */
	while (pending->is_sync && !passes->knows_sampler &&
	       ends_in_time(pending, passes->closed->next))
		passes_merge_oldest(passes);

	const struct pass *pass = passes->closed;
	bool knows_order = process->is_aligned || pending->is_sync ||
			   known(pending->step->scheduled_ns) || !pending->before ||
			   !pending->before->running;

	if (pass->has_batch_size && pass->batch_size < pending->gpu->batch.outputs)
		return NULL;
	/* The next step may run for longer than its records are waited for. */
	if (passes->knows_sampler && knows_order)
		return pass;
	return has_records(pending, process) &&
			       (knows_order || !ends_in_time(pending, pass->next)) ?
		       pass :
		       NULL;
}

/* The latest end among the first candidates, or UNKNOWN if there is none. */
static int64_t candidate_end_ns(const struct pending_step *pending)
{
	int64_t end_ns = UNKNOWN;

	for (size_t i = 0; i < pending->count; i++) {
		const struct pass *pass =
			first_candidate(pending, pending->process_passes[i].process);

		end_ns = MAX(end_ns, pass ? pass->end_ns : UNKNOWN);
	}
	return end_ns;
}

static void set_aligned(const struct pending_step *pending, bool is_aligned)
{
	for (size_t i = 0; i < pending->count; i++)
		pending->process_passes[i].process->is_aligned = is_aligned;
}

/*
 * An async engine learns a step late that its last job has stopped. It runs that step for nobody,
 * and then an empty one, which looks like the first chunk of a prompt that came meanwhile.
 */
static bool is_clean_up(const struct pending_step *pending, const struct rank_state *rank,
			bool has_candidate)
{
	const struct batch *batch = &pending->gpu->batch;
	const struct step *before = pending->before;

	return !pending->is_sync && !known(pending->step->members) && !batch->outputs && before &&
	       !before->gave_tokens && !before->running &&
	       batch->scheduled_ns - before->stamp_ns < BETWEEN_STEPS_NS &&
	       (!has_candidate || rank->had_no_members);
}

static void pair_and_share(struct pending_step *pending, struct rank_state *rank)
{
	struct gpu *gpu = pending->gpu;
	struct paired_step step = {
		.batch = &gpu->batch,
		.process_passes = pending->process_passes,
		.dispatched_ns = pending->dispatched_ns,
		.before_ns = pending->before ? to_host_ns(gpu, pending->before->stamp_ns) : UNKNOWN,
		.clock_offset_ns = gpu->jobs->steps.clock_offset_ns,
		.is_dispatch_known = known(pending->step->scheduled_ns),
		.may_hold_stopped_job =
			rank->ended_jobs && !pending->is_sync && !known(pending->step->members),
	};
	size_t count = 0, found = 0;

	for (size_t i = 0; i < pending->count; i++) {
		struct gpu_process *process = pending->process_passes[i].process;

		/* One that has been watched all along and has run no step is not the model's. */
		if (!process->has_passes && has_records(pending, process) &&
		    gpu_process_saw_all(process, pending->dispatched_ns, pending->stamp_ns))
			continue;
		pending->process_passes[count] =
			(struct process_pass){ process, find_pass(pending, process) };
		found += process->is_aligned = pending->process_passes[count++].pass;
	}
	gpu->usage->steps++;
	if (found && found == count) {
		gpu->usage->steps_attributed++;
		step.count = count;
		shares_attribute(&step, &rank->earlier);
	} else {
		rank->earlier.end_ns = UNKNOWN;
	}
	for (struct process_pass *each = pending->process_passes;
	     each < pending->process_passes + count; each++) {
		struct gpu_process *process = each->process;

		if (!each->pass)
			continue;
		process->shortest_pass =
			MIN(process->shortest_pass ?: SIZE_MAX, work_count(each->pass));
		passes_drop(&process->passes);
	}
}

/* Those that had their first token by this step. */
static void find_prefill_times(const struct pending_step *pending)
{
	const struct jobs *jobs = pending->gpu->jobs;

	for (const struct span *span = jobs->batches.spans; span; span = span->next)
		if (span->rank == pending->rank && span->until_ns <= pending->step->stamp_ns)
			prefill_times_find(span, pending->process_passes, pending->count,
					   jobs->steps.scheduling == SCHEDULING_SYNC);
}

/* False if the step has to wait. */
static bool attribute_step(struct pending_step *pending, int64_t now_ns)
{
	struct gpu *gpu = pending->gpu;
	struct steps *steps = &gpu->jobs->steps;
	struct rank_state *rank = &gpu->ranks[pending->rank];

	pending->stamp_ns = to_host_ns(gpu, pending->step->stamp_ns);
	if (!find_processes(pending))
		return true;
	if (!is_ready(pending, now_ns))
		return false;
	if (steps->has_gaps) {
		find_prefill_times(pending);
		return true;
	}
	batches_gather(&gpu->jobs->batches, steps, pending->rank, pending->step, &gpu->batch);
	if (awaits_member(pending, now_ns))
		return false;
	pending->before = steps_before(steps, pending->rank, pending->step->stamp_ns);
	pending->is_sync = steps_are_sync(steps);
	pending->dispatched_ns = rank->dispatched_ns = earliest_dispatch_ns(pending);

	if (!gpu->batch.hidden && !known(pending->step->members))
		gpu->batch.hidden = batches_any_abort(&gpu->jobs->batches, pending->dispatched_ns,
						      pending->stamp_ns);

	int64_t end_ns = candidate_end_ns(pending);
	/* With no rider it is a clean-up that ran nothing, or work for jobs that are gone. */
	bool had_no_members = !gpu->batch.members.size && known(end_ns);

	if (had_no_members) {
		set_aligned(pending, false);
		rank->earlier.end_ns = end_ns;
	} else if (gpu->batch.members.size && is_clean_up(pending, rank, known(end_ns))) {
		batches_skip(&gpu->batch, pending->step);
		set_aligned(pending, true);
	} else if (gpu->batch.members.size) {
		pair_and_share(pending, rank);
	}
	rank->had_no_members = had_no_members;
	rank->ended_jobs = gpu->batch.last_outputs;
	return true;
}

/* Returns the time of the first step that has to wait. */
static int64_t advance_rank(struct pending_step *pending, int64_t now_ns)
{
	struct jobs *jobs = pending->gpu->jobs;
	struct rank_state *rank = &pending->gpu->ranks[pending->rank];

	while ((pending->step = steps_after(&jobs->steps, pending->rank, rank->done_ns))) {
		if (!attribute_step(pending, now_ns))
			return MIN(pending->stamp_ns - 1, now_ns);
		rank->done_ns = pending->step->stamp_ns;
		batches_forget(&jobs->batches, &jobs->steps, pending->rank, rank->done_ns);
	}
	if (jobs->batches.outputs[pending->rank].size)
		batches_forget(&jobs->batches, &jobs->steps, pending->rank,
			       now_ns - STEP_WAIT_NS + jobs->steps.clock_offset_ns);
	return now_ns;
}

int64_t gpu_advance(struct gpu *gpu, int64_t now_ns)
{
	struct pending_step pending = { gpu };
	int64_t done_ns = now_ns;

	for (struct gpu_process *process = gpu->processes; process; process = process->next)
		launches_release(process, now_ns, work_limit(gpu));
	for (pending.rank = 0; pending.rank < MAX_RANKS; pending.rank++) {
		int64_t waiting_ns = advance_rank(&pending, now_ns);

		done_ns = MIN(done_ns, waiting_ns);
	}
	for (struct gpu_process *process = gpu->processes; process; process = process->next)
		gpu_process_forget(process, done_ns - STEP_WAIT_NS, work_limit(gpu));
	return done_ns;
}
