/*
 * A model of one replica's scheduler, which runs jobs through steps in simulated time.
 *
 * Each step first gives tokens to the running jobs, in the order in which they started, and then
 * starts waiting jobs in the order in which they came. It stops at the token budget, the cap on
 * sequences or the end of the KV cache. A prompt is cut into chunks by the budget and the
 * threshold.
 *
 * If a running job needs a block and there is none, the job that started last is preempted, and no
 * job starts in that step. It is the first to resume, and computes again what has been evicted.
 *
 * A sync scheduler chooses a step when the one before has ended. An async one chooses it as the one
 * before begins, so it sees arrivals and free slots a step later.
 */
#pragma once

#include "engine/limits.h"
#include "model/drift.h"
#include "model/reconstruct.h"

struct scheduler {
	int32_t sequences; /* or NO_LIMIT */
	struct chunking chunking;
	bool is_async, chunks_prompts;
	bool reserves_prompt; /* a job starts only if its whole prompt fits in the KV cache */
	bool caches_prefixes; /* so a preempted job may find its blocks again */
	int32_t block_tokens;
	double cache_tokens; /* or INFINITY */
	/*
	 * For jobs whose prompts were not compared: from 0, if running jobs all share their cached
	 * prefix, to 1, if each has its own.
	 */
	double distinct_prefixes;
	int64_t wake_ns; /* from a job's submission until the scheduler sees it */
};

/* One job to run. */
struct demand {
	int64_t arrival_ns;
	int64_t lag_ns;	     /* in a closed loop: from its client's last reply to its arrival */
	int64_t patience_ns; /* how long it waits to start before it is aborted */
	int32_t prompt_tokens, cached_tokens, output_tokens;
	int32_t outputs; /* the steps in which it gets tokens */
	uint32_t node;	 /* of its prompt in the tree of prefixes, or 0 if that is not known */
};

/* What became of a job. Its times are UNKNOWN if it was aborted. */
struct service {
	int64_t arrival_ns, first_ns, last_ns, longest_gap_ns;
};

/* Sums of the time of steps. */
struct step_totals {
	double busy_ns;
	double bound_ns[LIMITS];		/* in which that limit kept a token out */
	double more_tokens_ns, more_decodes_ns; /* with far more than any step that was fitted */
	double sizes_ns[STEP_SIZES];
	int32_t most_tokens, most_decodes;
	int64_t preemptions;
};

struct simulation {
	const struct scheduler *scheduler;
	const struct cost_model *cost;
	unsigned short *random;	   /* the seed of each step's noise, or NULL for none */
	size_t clients;		   /* of a closed loop, or 0 if jobs arrive at their own times */
	int64_t steps_left;	   /* bounds the work; simulate() counts it down */
	struct step_totals totals; /* simulate() adds to this */
	const struct sharing *sharing;
	struct drift_cursor drift;
	double drift_pace; /* recorded time for each unit of simulated time, or 0 for no drift */
};

/* Takes jobs in the order of their arrival, and fills in `served`. False if the steps ran out. */
bool simulate(struct simulation *simulation, const struct demand *jobs, struct service *served,
	      size_t count);

/* The tokens of the KV cache that the cached prefixes of `sharing` running jobs take up. */
static inline double prefix_tokens(double cached_tokens, int32_t sharing, double distinct)
{
	return sharing ? cached_tokens * (distinct + (1 - distinct) / sharing) : 0;
}

/* An engine keeps one of its blocks empty, as padding. */
static inline double blocks_to_tokens(const struct scheduler *scheduler, int64_t blocks)
{
	return (double)(blocks - 1) * scheduler->block_tokens;
}
