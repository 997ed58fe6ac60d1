/* Shares out the passes of one step among its riders. */
#pragma once

#include "gpu/process.h"

struct process_pass {
	struct gpu_process *process;
	const struct pass *pass;
};

/* What one rank's earlier steps leave for the next. Times are the host's. */
struct earlier_steps {
	int64_t end_ns;	 /* of the last step that ran anything, or UNKNOWN */
	double token_ns; /* the cost of a token in the last plain decode, or 0 */
};

struct paired_step {
	const struct batch *batch;
	struct process_pass *process_passes; /* one for each process of the rank */
	size_t count;
	int64_t dispatched_ns;	 /* what was launched earlier is not the step's */
	int64_t before_ns;	 /* the stamp of the step before, or UNKNOWN */
	int64_t clock_offset_ns; /* the engine's clock less the host's */
	bool is_dispatch_known;
	bool may_hold_stopped_job; /* for a job that stopped in the step before */
};

void shares_attribute(const struct paired_step *step, struct earlier_steps *earlier);
