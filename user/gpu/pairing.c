/* Finds the pass that each process ran for a step, as pairing.h explains. */
#include "gpu/pairing.h"

#include "gpu/launches.h"

/* The longest that an engine takes between reporting a step and scheduling the next. */
#define BETWEEN_STEPS_NS (2 * NS_PER_MS)

static bool ends_in_time(const struct pending_step *pending, const struct pass *pass)
{
	return pass && pass->forward_end_ns <= pending->stamp_ns + CLOCK_SLACK_NS;
}

bool step_has_all_passes(const struct pending_step *pending, const struct gpu_process *process)
{
	const struct pass *passes = process->passes.closed;

	return launches_released_until_ns(process) > pending->stamp_ns ||
	       (passes && !ends_in_time(pending, passes->prev));
}

/* A time before which the step had not been dispatched. */
static int64_t earliest_dispatch_ns(const struct pending_step *pending)
{
	const struct step *bound = pending->before;

	if (known(pending->step->scheduled_ns))
		return to_host_ns(pending->steps, pending->step->scheduled_ns);
	/* An async engine dispatches step N as soon as it has reported step N-2. */
	if (bound && !pending->is_sync && (bound->running || !pending->batch->members.size))
		bound = steps_before(pending->steps, pending->rank, bound->stamp_ns);
	return MAX(pending->rank_state->dispatched_ns,
		   to_host_ns(pending->steps, MAX(bound ? bound->stamp_ns : UNKNOWN,
						  pending->batch->scheduled_ns)));
}

static size_t work_count(const struct pass *pass)
{
	return ITEM_COUNT(struct work, &pass->works);
}

/* A draft model that copies its tokens to the host makes a pass of its own, but a far shorter one.
 */
static bool is_draft_pass(const struct gpu_process *process, const struct pass *pass)
{
	return process->passes.knows_sampler && !process->passes.knows_batch_size &&
	       !pass->has_graph && work_count(pass) < process->shortest_pass / 3;
}

/*
 * Drops the passes that are too old for the step. Returns the first that may be the step's, or
 * NULL.
 */
static const struct pass *first_candidate(const struct pending_step *pending,
					  struct gpu_process *process)
{
	struct passes *passes = &process->passes;

	while (passes->closed) {
		bool is_draft = is_draft_pass(process, passes->closed);

		if (!is_draft && passes->closed->launched_ns >= pending->dispatched_ns)
			break;
		passes_drop(passes);
		process->is_aligned &= is_draft;
	}
	return ends_in_time(pending, passes->closed) ? passes->closed : NULL;
}

/* The step's pass in that process, or NULL if there is none or the order is in doubt. */
static const struct pass *find_pass(const struct pending_step *pending, struct gpu_process *process)
{
	struct passes *passes = &process->passes;

	if (!first_candidate(pending, process) ||
	    !gpu_process_saw_all(process, pending->dispatched_ns, pending->stamp_ns))
		return NULL;
	/*
	 * If no sampler is known, every copy to the host ended a pass, so a step may have several.
	 */
	while (pending->is_sync && !passes->knows_sampler &&
	       ends_in_time(pending, passes->closed->next))
		passes_merge_oldest(passes);

	const struct pass *pass = passes->closed;
	bool knows_order = process->is_aligned || pending->is_sync ||
			   known(pending->step->scheduled_ns) || !pending->before ||
			   !pending->before->running;

	if (pass->has_batch_size && pass->batch_size < pending->batch->outputs)
		return NULL;
	/*
	 * Do not wait to see the next pass, which may run for longer than records are waited for.
	 */
	if (passes->knows_sampler && knows_order)
		return pass;
	if (!step_has_all_passes(pending, process))
		return NULL;
	/* Without the order, the pass must be the only one that could be this step's. */
	return knows_order || !ends_in_time(pending, pass->next) ? pass : NULL;
}

/* The launch time of the last work of a draft model that ran for the step, or UNKNOWN. */
static int64_t find_drafts_ns(const struct pending_step *pending, const struct gpu_process *process,
			      const struct pass *pass)
{
	const struct passes *passes = &process->passes;
	int64_t until_ns = UNKNOWN;
	bool has_model = false;

	while ((pass = passes_after(passes, pass))) {
		if (!pending->is_sync && !passes->knows_batch_size &&
		    (pass == &passes->open || !is_draft_pass(process, pass)))
			break;
		FOR_EACH_ITEM (const struct work, work, &pass->works) {
			enum kernel_stage stage = work->kernel->stage;

			if (work->launched_ns >= pending->stamp_ns || stage == KERNEL_BATCH)
				return has_model ? until_ns : UNKNOWN;
			has_model |= stage == KERNEL_MODEL;
			/* On an async engine, other work may be the start of the next step. */
			if (pending->is_sync || work_may_end_a_model(work))
				until_ns = work->launched_ns;
		}
	}
	return has_model ? until_ns : UNKNOWN;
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

/* Whether an async engine's step gave no token, and followed one that left it with no job. */
static bool may_be_clean_up(const struct pending_step *pending)
{
	const struct step *before = pending->before;

	return !pending->is_sync && !known(pending->step->members) && !pending->batch->outputs &&
	       before && !before->gave_tokens && !before->running;
}

bool step_looks_like_clean_up(const struct pending_step *pending)
{
	return may_be_clean_up(pending) &&
	       pending->batch->scheduled_ns - pending->before->stamp_ns < BETWEEN_STEPS_NS;
}

/* Whether any pass of the step, in any process, would have been seen by now. */
static bool saw_whole_step(const struct pending_step *pending)
{
	for (size_t i = 0; i < pending->count; i++) {
		const struct gpu_process *process = pending->process_passes[i].process;

		if (!step_has_all_passes(pending, process) ||
		    !gpu_process_saw_all(process, pending->dispatched_ns, pending->stamp_ns))
			return false;
	}
	return true;
}

static bool is_clean_up(const struct pending_step *pending, bool has_pass)
{
	if (step_looks_like_clean_up(pending))
		return !has_pass || pending->rank_state->had_no_members;
	/* An engine that is short of CPU gets to it late. Only its lack of work then shows it. */
	return may_be_clean_up(pending) && !has_pass && saw_whole_step(pending);
}

static void pair_and_share(struct pending_step *pending, struct rank_state *rank)
{
	struct paired_step step = {
		.batch = pending->batch,
		.process_passes = pending->process_passes,
		.dispatched_ns = pending->dispatched_ns,
		.before_ns = pending->before ?
				     to_host_ns(pending->steps, pending->before->stamp_ns) :
				     UNKNOWN,
		.clock_offset_ns = pending->steps->clock_offset_ns,
		.is_dispatch_known = known(pending->step->scheduled_ns),
		.may_hold_other_job =
			rank->ended_jobs && !pending->is_sync && !known(pending->step->members),
	};
	size_t count = 0, found = 0;

	for (size_t i = 0; i < pending->count; i++) {
		struct gpu_process *process = pending->process_passes[i].process;

		if (step_has_all_passes(pending, process) &&
		    !gpu_process_may_run_model(process, pending->dispatched_ns, pending->stamp_ns))
			continue;

		const struct pass *pass = find_pass(pending, process);

		pending->process_passes[count++] = (struct process_pass){ process, pass, UNKNOWN };
		process->is_aligned = pass != NULL;
		if (!pass)
			continue;
		found++;
		process->shortest_pass = MIN(process->shortest_pass ?: SIZE_MAX, work_count(pass));
		pending->process_passes[count - 1].drafts_ns =
			find_drafts_ns(pending, process, pass);
	}
	pending->usage->steps++;
	if (found && found == count) {
		pending->usage->steps_attributed++;
		step.count = count;
		shares_attribute(&step, &rank->earlier);
	} else {
		rank->earlier.end_ns = UNKNOWN;
	}
	for (size_t i = 0; i < count; i++)
		if (pending->process_passes[i].pass)
			passes_drop(&pending->process_passes[i].process->passes);
}

void step_find_bounds(struct pending_step *pending)
{
	struct rank_state *rank = pending->rank_state;

	pending->before = steps_before(pending->steps, pending->rank, pending->step->stamp_ns);
	pending->is_sync = steps_are_sync(pending->steps);
	pending->dispatched_ns = rank->dispatched_ns = earliest_dispatch_ns(pending);

	if (!pending->batch->hidden && !known(pending->step->members))
		pending->batch->hidden = batches_any_abort(pending->batches, pending->dispatched_ns,
							   pending->stamp_ns);
}

void pair_step(struct pending_step *pending)
{
	struct rank_state *rank = pending->rank_state;

	step_find_bounds(pending);

	int64_t end_ns = candidate_end_ns(pending);
	/* A step with no members is a clean-up that ran nothing, or work for jobs that are gone. */
	bool had_no_members = !pending->batch->members.size && known(end_ns);

	if (had_no_members) {
		set_aligned(pending, false);
		rank->earlier.end_ns = end_ns;
	} else if (pending->batch->members.size && is_clean_up(pending, known(end_ns))) {
		batches_skip(pending->batch, pending->step);
		set_aligned(pending, true);
	} else if (pending->batch->members.size) {
		pair_and_share(pending, rank);
	}
	rank->had_no_members = had_no_members;
	rank->ended_jobs = pending->batch->last_outputs;
}
