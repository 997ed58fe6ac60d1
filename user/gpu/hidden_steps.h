/*
 * Finds the batch of each pass, for an engine that does not report every step, nor every job in
 * those that it does report. Passes cannot be paired with such steps. But the engine runs either
 * prompts or decoding jobs in a step, and runs prompts first, so the jobs' own stamps are enough:
 *
 * - A pass between a prompt's two stamps is that prompt's: see prefill_times.h.
 * - Any other pass decodes every job that has had its first token and has not ended. A job that has
 *   been in one pass for each later token has ended, even if that was reported a little later.
 *
 * A job may say nothing until long after its first token. So a pass waits until each job that was
 * submitted before it has shown its stamps.
 *
 * A pass may still have run something unknown: a job from before the trace, or one that was
 * aborted or preempted. Its shares are then estimates. If it also took far longer than the last
 * decode, it is taken to be a prompt of that job, and goes to no request.
 */
#pragma once

#include "gpu/pairing.h"
#include "timeline/jobs.h"

/* What is carried from one pass of a rank to the next. All zeros is the start. */
struct hidden_steps {
	bool knows_all_jobs; /* the engine has been idle, and has since run only for known jobs */
	int64_t decode_ns;   /* how long the last decode and the prompts since took, or 0 */
	int64_t checked_ns;  /* jobs have been marked for the gaps up to this time */
};

/*
 * Shares out the rank's passes up to `until_ns`, by which time all of their records and of the
 * engine's messages must have come. A pass that was launched after `give_up_ns` waits for jobs that
 * may have been in it. `pending` gives the rank, and its processes. Returns a time before which no
 * pass is left.
 */
int64_t hidden_steps_advance(struct hidden_steps *state, const struct jobs *jobs,
			     struct pending_step *pending, int64_t until_ns, int64_t give_up_ns);
