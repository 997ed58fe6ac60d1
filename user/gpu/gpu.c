/* Decides when each step can be attributed, and drives the other files of gpu/. */
#include "gpu/gpu.h"

#include <stdlib.h>
#include <utlist.h>

#include "gpu/agent_events.h"
#include "gpu/hidden_steps.h"
#include "gpu/iterations.h"
#include "gpu/launches.h"
#include "gpu/pairing.h"

/* A step waits this long for the engine's other messages about it and its jobs, */
#define CHANNEL_WAIT_NS (50 * NS_PER_MS)
/* and at most this long for the first token of a job that may have been in its batch. */
#define MEMBER_WAIT_NS (30 * NS_PER_S)
/* A pass or an output waits this long for its step. */
#define STEP_WAIT_NS (10 * NS_PER_S)
/* The most records held for all processes, once to put them in order and once for their steps. */
#define MAX_GPU_WORKS ((size_t)1024 * 1024)

struct gpu {
	const struct jobs *jobs;
	struct batches *batches;
	struct gpu_usage *usage;
	struct gpu_process *processes;
	size_t process_count;
	struct batch batch; /* reused for each step */
	struct rank_state ranks[MAX_RANKS];
	struct iterations iterations[MAX_RANKS];
	struct hidden_steps hidden_steps[MAX_RANKS];
	bool has_iterations;
};

struct gpu *gpu_new(const struct jobs *jobs, struct batches *batches, struct gpu_usage *usage)
{
	struct gpu *gpu = xzalloc(sizeof(*gpu));

	gpu->jobs = jobs;
	gpu->batches = batches;
	gpu->usage = usage;
	for (size_t i = 0; i < MAX_RANKS; i++)
		gpu->ranks[i].earlier.end_ns = UNKNOWN;
	return gpu;
}

void gpu_free(struct gpu *gpu)
{
	struct gpu_process *process, *next;

	if (!gpu)
		return;
	LL_FOREACH_SAFE (gpu->processes, process, next) {
		launches_free(process);
		gpu_process_free(process);
	}
	for (size_t i = 0; i < MAX_RANKS; i++)
		iterations_free(&gpu->iterations[i]);
	buffer_free(&gpu->batch.members);
	free(gpu);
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

		gpu_process_mark_gap(
			process, last ? to_host_ns(&gpu->jobs->steps, last->stamp_ns) : 0, time_ns);
	}
}

void gpu_take(struct gpu *gpu, const struct event *event)
{
	struct gpu_process *process;

	if (event->kind == EVENT_ITERATION) {
		gpu->has_iterations = true;
		if (event->iteration.rank >= 0 && event->iteration.rank < MAX_RANKS)
			iterations_add(&gpu->iterations[event->iteration.rank], event);
		return;
	}
	LL_SEARCH_SCALAR(gpu->processes, process, pid, event->pid);
	if (!process && gpu->process_count < MAX_GPU_PROCESSES) {
		process = gpu_process_new(event->pid, gpu->usage);
		LL_APPEND(gpu->processes, process);
		gpu->process_count++;
	}
	if (!process)
		return;
	gpu_process_take(process, event);
	/* A damaged capture may have no watermarks, and then gpu_advance() is never called. */
	if (process->held_count > 2 * work_limit(gpu)) {
		launches_release(process, event->time_ns, work_limit(gpu));
		gpu_process_forget(process, 0, work_limit(gpu));
	}
}

/* Lists the rank's processes, but none unless one was being traced during that interval. */
static void find_processes(const struct gpu *gpu, struct pending_step *pending, int64_t from_ns,
			   int64_t until_ns)
{
	bool is_traced = false;

	pending->count = 0;
	for (struct gpu_process *process = gpu->processes; process; process = process->next) {
		if (process->state == GPU_WAITING || rank_of(gpu, process) != pending->rank)
			continue;
		pending->process_passes[pending->count++] = (struct process_pass){ process };
		is_traced |= process->started_ns < until_ns && from_ns < process->stopped_ns;
	}
	if (!is_traced)
		pending->count = 0;
}

static bool is_ready(const struct pending_step *pending, int64_t now_ns)
{
	const struct step *step = pending->step;
	int64_t seen_ns = to_host_ns(pending->steps, step->seen_ns);

	for (size_t i = 0; i < pending->count; i++)
		if (!step_has_all_passes(pending, pending->process_passes[i].process) &&
		    seen_ns > now_ns - RECORDS_WAIT_NS)
			return false;
	return seen_ns < now_ns - CHANNEL_WAIT_NS;
}

/*
 * Work from this time or earlier no longer waits for jobs to be identified. If memory is short, an
 * estimate for the oldest work is better than losing the next steps.
 */
static int64_t give_up_ns(const struct gpu *gpu, const struct pending_step *pending, int64_t now_ns)
{
	int64_t until_ns = now_ns - MEMBER_WAIT_NS;

	for (size_t i = 0; i < pending->count; i++) {
		const struct passes *passes = &pending->process_passes[i].process->passes;
		size_t count = passes->work_count;

		for (const struct pass *pass = passes->closed; pass && count > work_limit(gpu) / 2;
		     pass = pass->next) {
			count -= ITEM_COUNT(struct work, &pass->works);
			until_ns = MAX(until_ns, pass->launched_ns);
		}
	}
	return until_ns;
}

/* Whether the step ran a job that is not identified yet, because the job has had no token. */
static bool awaits_member(const struct gpu *gpu, const struct pending_step *pending, int64_t now_ns)
{
	return gpu->batch.hidden && pending->stamp_ns > give_up_ns(gpu, pending, now_ns) &&
	       jobs_may_be_unseen_in_step(gpu->jobs, pending->step->stamp_ns);
}

/* Returns false if the step has to wait. */
static bool attribute_step(struct gpu *gpu, struct pending_step *pending, int64_t now_ns)
{
	const struct steps *steps = pending->steps;

	pending->stamp_ns = to_host_ns(steps, pending->step->stamp_ns);
	find_processes(gpu, pending, pending->stamp_ns, pending->stamp_ns);
	/* With many steps in flight, nothing shows which work is whose. */
	if (steps->scheduling == SCHEDULING_DEEP || !(pending->count || gpu->has_iterations))
		return true;
	if (!is_ready(pending, now_ns))
		return false;
	batches_gather(gpu->batches, steps, pending->rank, pending->step, &gpu->batch);
	if (awaits_member(gpu, pending, now_ns))
		return false;
	if (!pending->count)
		return iterations_attribute(&gpu->iterations[pending->rank], pending, now_ns);
	pair_step(pending);
	return true;
}

/* Takes the place of advance_rank() if the engine hides steps. */
static int64_t advance_hidden_steps(struct gpu *gpu, struct pending_step *pending, int64_t now_ns)
{
	struct hidden_steps *state = &gpu->hidden_steps[pending->rank];
	int64_t done_ns = now_ns;

	find_processes(gpu, pending, state->checked_ns, now_ns);
	if (pending->count && pending->steps->scheduling != SCHEDULING_DEEP) {
		done_ns -= CHANNEL_WAIT_NS;
		for (size_t i = 0; i < pending->count; i++)
			done_ns =
				MIN(done_ns,
				    launches_released_until_ns(pending->process_passes[i].process));
		done_ns = hidden_steps_advance(state, gpu->jobs, pending,
					       MAX(done_ns, now_ns - RECORDS_WAIT_NS),
					       give_up_ns(gpu, pending, now_ns));
	}
	batches_forget(gpu->batches, pending->steps, pending->rank, done_ns);
	return done_ns;
}

/* Returns a time just before the first step that has to wait, or else `now_ns`. */
static int64_t advance_rank(struct gpu *gpu, struct pending_step *pending, int64_t now_ns)
{
	const struct jobs *jobs = gpu->jobs;
	struct rank_state *rank = &gpu->ranks[pending->rank];

	pending->rank_state = rank;
	while ((pending->step = steps_after(&jobs->steps, pending->rank, rank->done_ns))) {
		if (!attribute_step(gpu, pending, now_ns))
			return MIN(pending->stamp_ns - 1, now_ns);
		rank->done_ns = pending->step->stamp_ns;
		batches_forget(gpu->batches, &jobs->steps, pending->rank, rank->done_ns);
		iterations_forget(&gpu->iterations[pending->rank], rank->done_ns);
	}
	if (gpu->batches->outputs[pending->rank].size)
		batches_forget(gpu->batches, &jobs->steps, pending->rank,
			       now_ns - STEP_WAIT_NS + jobs->steps.clock_offset_ns);
	return now_ns;
}

int64_t gpu_advance(struct gpu *gpu, int64_t now_ns)
{
	struct pending_step pending = { &gpu->jobs->steps, gpu->batches, gpu->usage, &gpu->batch };
	int64_t done_ns = now_ns;

	for (struct gpu_process *process = gpu->processes; process; process = process->next)
		launches_release(process, now_ns, work_limit(gpu));
	for (pending.rank = 0; pending.rank < MAX_RANKS; pending.rank++) {
		bool hides_steps = pending.steps->has_gaps && pending.steps->ranks[pending.rank];
		int64_t waiting_ns = hides_steps ? advance_hidden_steps(gpu, &pending, now_ns) :
						   advance_rank(gpu, &pending, now_ns);

		done_ns = MIN(done_ns, waiting_ns);
	}
	for (struct gpu_process *process = gpu->processes; process; process = process->next)
		gpu_process_forget(process, done_ns - STEP_WAIT_NS, work_limit(gpu));
	return done_ns;
}
