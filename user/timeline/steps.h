/*
 * Each engine's recent steps, kept to date the moment at which a scheduling decision took effect.
 * An async engine schedules a step while the one before it runs, so its stamps come a step early.
 * All times here are on the engine's own clock.
 */
#pragma once

#include "capture/event.h"

#define MAX_RANKS 1024
#define MAX_STEPS 65536 /* for each rank: a request is judged only after its last token */

struct step {
	int64_t stamp_ns;
	int64_t seen_ns;	    /* when a front end received it */
	int64_t first_scheduled_ns; /* the earliest dispatch seen since the step before */
	int64_t running;	    /* the jobs that it left so */
	bool gave_tokens, has_prefill;
	int64_t scheduled_ns, members, waiting, kv_usage_ppm; /* as its event has them */
	int64_t outputs;				      /* to all front ends */
	struct step_details {
		int32_t counts[STEP_COUNTS]; /* all of these are -1 where the engine does not say */
		int32_t prompt_tokens, decode_tokens;
	} details;
};

static inline int64_t step_detail(int32_t count)
{
	return count < 0 ? UNKNOWN : count;
}

/* What the engine's own statistics add up to. */
struct engine_totals {
	int64_t iterations, prompt_tokens, decode_tokens;
	int64_t timed_iterations, gpu_ns;
	int64_t drafted_tokens, accepted_tokens;
};

/* scheduling.c's own. */
struct scheduling_evidence {
	int64_t hint;
	bool trusts_hint;
	int64_t next_step_tokens, long_next_steps; /* how many jobs have given each sign of sync */
	int64_t async;				   /* and any sign of async */
	int64_t one_ahead, deep; /* those of the last that showed how many steps were in flight */
	int64_t largest_chunk;	 /* the most tokens of one prompt that a step surely held */
	int64_t last_late_ns;
};

struct steps {
	int64_t scheduling; /* as it is believed to be: an enum scheduling, or UNKNOWN */
	struct scheduling_evidence evidence;
	struct engine_totals totals;
	int64_t clock_offset_ns; /* the engine's clock less the host's */
	struct history *ranks[MAX_RANKS];
	int64_t rank_count, last_new_rank;
	bool has_gaps; /* the engine hides some */
};

void steps_add(struct steps *steps, const struct event *step);
/* These take an EVENT_STEP_COUNTS and an EVENT_ITERATION, which follow their step. */
void steps_add_counts(struct steps *steps, const struct event *counts);
void steps_add_iteration(struct steps *steps, const struct event *iteration);
void steps_free(struct steps *steps);
/* The engine does not report every step. */
void steps_expect_gaps(struct steps *steps);
/* An offset of UNKNOWN changes nothing. */
void steps_set_clock_offset(struct steps *steps, int64_t offset_ns);

/* The steps next to a stamp, or NULL. They last until the next is added. */
const struct step *steps_before(const struct steps *steps, int64_t rank, int64_t stamp_ns);
const struct step *steps_after(const struct steps *steps, int64_t rank, int64_t stamp_ns);
/* The one that follows another of that rank, or NULL. */
const struct step *steps_next(const struct steps *steps, int64_t rank, const struct step *step);
/* The stamp of the step that lies that many before a time, or UNKNOWN if there are fewer. */
int64_t steps_back_ns(const struct steps *steps, int64_t rank, int64_t stamp_ns, uint64_t count);
/* False if steps from that time have been forgotten. */
bool steps_reach(const struct steps *steps, int64_t rank, int64_t stamp_ns);
/* How many ended after the one time, and up to the other. */
int64_t steps_between(const struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns);
/* The stamp of an output's step. Each front end's message has a stamp of its own. */
int64_t steps_stamp_of(const struct steps *steps, int64_t rank, int64_t output_ns);
/* UNKNOWN unless there is just one. */
int64_t steps_only_rank(const struct steps *steps);
/* Of a rank that has had a step. */
int64_t steps_largest_batch(const struct steps *steps, int64_t rank);
/* Whether it only decoded, and in a batch smaller than that rank has shown that it can run. before
 * may be NULL. */
bool steps_had_room(const struct steps *steps, int64_t rank, const struct step *step,
		    const struct step *before);

static inline bool steps_are_sync(const struct steps *steps)
{
	return steps->scheduling == SCHEDULING_SYNC;
}

/* Tells that a step was dispatched then. */
void steps_mark_scheduled(struct steps *steps, int64_t rank, int64_t scheduled_ns);
/* Tells that a prompt was computed in the steps that ended after the one time, and up to the other.
 */
void steps_mark_prefill(struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns);

struct start_caveats {
	bool depends_on_mode; /* a sync engine and an async one would give different answers */
	bool is_guess;
};

/* When a decision stamped decided_ns took effect, for a request whose first token came at
 * sampled_ns. */
int64_t steps_effective_ns(const struct steps *steps, int64_t rank, int64_t decided_ns,
			   int64_t sampled_ns, struct start_caveats *caveats);
