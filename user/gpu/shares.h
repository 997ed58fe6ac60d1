/*
 * Shares out the GPU time of one step among the jobs in its batch.
 *
 * The forward part is shared by tokens: one and its drafts for a decoding job, and its chunk for a
 * prompt. Sampling is shared equally. A draft model that follows is shared by tokens too, and
 * counts as decode for each job that has a token by then. Work that overlaps on a device counts
 * once, and the devices are summed. A share is marked as an estimate unless the job was alone in
 * the step and the end of the forward part is sure.
 *
 * A step may also have run jobs that ttft could not identify. Their part stays unattributed, and is
 * not spread over the others.
 *
 * For a prompt, this also follows the wall clock, on the device that finished each step last: when
 * the prefill began and ended, for how long the device was busy, and how much of that was for this
 * prompt.
 */
#pragma once

#include "gpu/process.h"

struct process_pass {
	struct gpu_process *process;
	const struct pass *pass; /* NULL until it is found */
	int64_t drafts_ns;	 /* later work that was launched by this time is a draft model's; or
				    UNKNOWN */
};

/* What a rank's earlier steps showed. */
struct earlier_steps {
	int64_t end_ns;	 /* of the last step that ran anything, on the host's clock; or UNKNOWN */
	double token_ns; /* the cost of a token in the last step that only decoded, or 0 */
};

/* A step whose passes have all been found. Times are on the host's clock. */
struct paired_step {
	const struct batch *batch;
	struct process_pass *process_passes; /* one for each process of the rank */
	size_t count;
	int64_t dispatched_ns;	 /* work that was launched earlier is not the step's */
	int64_t before_ns;	 /* the stamp of the step before, or UNKNOWN */
	int64_t clock_offset_ns; /* the engine's clock minus the host's */
	bool is_dispatch_known;	 /* the engine reported dispatched_ns itself */
	bool may_hold_other_job; /* one outside the batch, such as a job that had just stopped */
};

/* Adds the step to its jobs' GPU times and to the run's totals, and updates `earlier`. */
void shares_attribute(const struct paired_step *step, struct earlier_steps *earlier);
