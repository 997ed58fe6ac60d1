/*
 * Pairs each of the engine's steps with the pass that each process of its rank ran for it.
 *
 * A step and a pass share no id. Nor does the nearest in time do, because an async engine can
 * finish pass N+1 before it reports step N. But two bounds always hold:
 * - a pass is launched after the earliest time at which its step could have been dispatched;
 * - its forward part ends before the engine stamps the step.
 *
 * Passes that break the first bound are dropped. The oldest remaining pass is the step's if it is
 * the only one within the bounds, if the engine is sync or was idle, or if the engine says when it
 * dispatched the step. The process is then aligned: its passes and the steps go on in the same
 * order, until a pass is dropped or a step finds none. While the order is in doubt, nothing is
 * paired.
 *
 * With speculative decoding, a draft model may run after the pass, to propose the batch's next
 * tokens. It is launched before the step is reported, and counts with the step wherever it can be
 * told from the next one: on a sync engine, up to the next batch kernel, or as a short pass.
 *
 * A step is attributed only if every process of its rank has a pass for it, so that no request
 * gets a partial sum.
 */
#pragma once

#include "gpu/shares.h"

#define MAX_GPU_PROCESSES 256
/* A step waits at most this long for its GPU records. */
#define RECORDS_WAIT_NS (5 * NS_PER_S)

/* What is carried from one step of a rank to the next. */
struct rank_state {
	struct earlier_steps earlier;
	/* These describe the last step. */
	int64_t done_ns;       /* its stamp, on the engine's clock */
	int64_t dispatched_ns; /* a time before which it had not been dispatched */
	bool ended_jobs;       /* it gave some job its last token */
	bool had_no_members;   /* it ran a pass, but for no job that is known */
};

/* The step that is being attributed. Times are on the host's clock. */
struct pending_step {
	const struct steps *steps;
	const struct batches *batches;
	struct gpu_usage *usage;
	struct batch *batch; /* the jobs that were in the step */

	int64_t rank;
	struct rank_state *rank_state;
	const struct step *step;
	int64_t stamp_ns;
	size_t count; /* of the rank's processes */
	struct process_pass process_passes[MAX_GPU_PROCESSES];

	/* step_find_bounds() sets these. */
	const struct step *before; /* or NULL */
	int64_t dispatched_ns;	   /* a time before which the step had not been dispatched */
	bool is_sync;
};

/* Also counts a job that was aborted during the step as a hidden member of its batch. */
void step_find_bounds(struct pending_step *pending);
/*
 * An async engine learns one step late that its last job has stopped. It runs that step for no job,
 * and then an empty clean-up step. If a prompt arrived meanwhile, the clean-up looks like the
 * prompt's first chunk. Returns whether the engine's messages allow this step to be such a one.
 */
bool step_looks_like_clean_up(const struct pending_step *pending);
/* Whether the process has completed every pass that could be the step's. */
bool step_has_all_passes(const struct pending_step *pending, const struct gpu_process *process);
/* Finds the step's passes, shares out their time if all are found, and drops them. */
void pair_step(struct pending_step *pending);

static inline int64_t to_host_ns(const struct steps *steps, int64_t stamp_ns)
{
	return known(stamp_ns) ? stamp_ns - steps->clock_offset_ns : UNKNOWN;
}
