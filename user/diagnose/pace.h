/*
 * Judges each of the engine's steps against what its tokens should cost, and logs the slow ones.
 *
 * The cost is model/cost.h's, fitted again and again to a sample of the steps so far. So a live run
 * and its replay agree, and a step is judged only by those before it. A step is given the benefit
 * of every doubt: it is charged for the most that it can have held (timeline/history/work.h), and
 * it is not judged at all if its work is unknown.
 *
 * Three things make a step slow:
 * - It took over twice its cost.
 * - It spent a quarter of its time waiting for other services.
 * - The engine was idle and had a job to start, but began the step late. That needs no fit.
 *
 * Slow steps that follow each other make one run. A long run is kept out of the sample, or the fit
 * would soon explain it away; after a minute it is taken to be the engine's new pace.
 */
#pragma once

#include "model/cost.h"
#include "timeline/jobs.h"

/* A run of at least this many steps is no single stall. */
#define LONG_RUN_STEPS 3

/* All zeros has seen no step. */
struct pace {
	struct buffer ranks; /* struct rank_pace, by rank */
	struct interval_log slow_runs;
	struct cost_model cost;
	struct step_sample {
		struct buffer steps; /* a ring of struct timed_step */
		int64_t seen, kept, kept_at_fit;
	} samples[2]; /* without a prompt, and with one */
};

/*
 * Judges the steps whose work is settled. It also judges those that began before needed_ns, on the
 * host's clock, as if they held every prompt that has no token yet. needed_ns may be UNKNOWN.
 */
void pace_advance(struct pace *pace, const struct jobs *jobs, int64_t needed_ns);
/*
 * Gives a buffer of struct interval: the rank's runs of slow steps that overlap that time, the
 * latest first. Among them is a step that had not ended by seen_until_ns, if it was slow by then.
 */
struct buffer pace_slow_runs(const struct pace *pace, const struct jobs *jobs, int64_t rank,
			     int64_t from_ns, int64_t until_ns, int64_t seen_until_ns);
void pace_free(struct pace *pace);
