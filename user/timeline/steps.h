/*
 * The engine's recent steps, for each data-parallel rank. A step is one forward pass over a batch,
 * and its stamp is the time at which it ended. All times here are on the engine's own clock.
 */
#pragma once

#include "capture/event.h"
#include "engine/limits.h"

#define MAX_RANKS 1024
#define MAX_STEPS 65536 /* for each rank; a request is diagnosed only at its end */

/* What a step computed. history/work.h explains it, and only work.c writes it. */
struct step_work {
	struct prompt_work {
		float tokens;
		float context;	/* the tokens that those attend to, summed */
	} even, most, launched; /* the last is of prompts that start in the next step */
	float mean_context;	/* of its decodes */
	int32_t first_tokens;
	int64_t wanted_ns;   /* when a job first asked for this step, or INT64_MAX */
	int64_t started_ns;  /* of the jobs whose first step this was, or UNKNOWN */
	bool runs_into_next; /* only the two steps together have a known amount of work */
	/* These two matter only if the engine hides some steps. */
	bool continues_stream; /* it gave the next token of a job that reports each one */
	bool ends_idleness;    /* the engine had no job at all until wanted_ns */
	bool has_unseen_prompt, changes_adapter, has_missed_events, is_unknown;
};

struct step {
	int64_t stamp_ns;
	int64_t seen_ns;	    /* when a front end received it */
	int64_t first_scheduled_ns; /* the earliest MARK_SCHEDULED since the step before */
	int64_t running;	    /* jobs that were still running after it */
	bool gave_tokens, has_prefill;
	int64_t scheduled_ns, members, waiting, kv_usage_ppm; /* as its event has them */
	int64_t outputs;				      /* summed over all front ends */
	struct step_details {
		int32_t counts[STEP_COUNTS]; /* all of these are -1 where the engine does not say */
		int32_t prompt_tokens, decode_tokens;
	} details;
	struct step_work work;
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

/* What the engine has shown of its scheduling mode. Only scheduling.c writes this. */
struct scheduling_evidence {
	int64_t hint; /* the mode by the server's options, or UNKNOWN */
	bool trusts_hint;
	int64_t next_step_tokens, long_next_steps; /* how many jobs gave each sign of sync */
	int64_t async;				   /* how many gave any sign of async */
	int64_t one_ahead, deep; /* async signs that showed two steps in flight, or more */
	int64_t largest_chunk;	 /* the most tokens of one prompt that a step surely held */
	int64_t last_late_ns;	 /* when the last small prompt with a late token was scheduled */
};

struct steps {
	int64_t scheduling; /* an enum scheduling, or UNKNOWN; scheduling.c writes it */
	struct scheduling_evidence evidence;
	struct engine_totals totals;
	struct limits limits;	 /* those that the server's options give */
	int64_t clock_offset_ns; /* the engine's clock minus the host's */
	struct history *ranks[MAX_RANKS];
	int64_t rank_count, last_new_rank;
	int64_t gpu_count; /* how many GPUs run each step, or 0 if that is not known */
	bool has_gaps;	   /* the engine does not report every step */
	bool has_deferred; /* some step has counted a deferred job */
};

void steps_add(struct steps *steps, const struct event *step);
/* These take an EVENT_STEP_COUNTS and an EVENT_ITERATION, which follow their step. */
void steps_add_counts(struct steps *steps, const struct event *counts);
void steps_add_iteration(struct steps *steps, const struct event *iteration);
/* Whether an event is an EVENT_ITERATION with a GPU time, and with the counts that pair it. */
bool iteration_is_timed(const struct event *event);
void steps_free(struct steps *steps);
/* The engine does not report every step. */
void steps_expect_gaps(struct steps *steps);
void steps_set_gpu_count(struct steps *steps, int64_t count);
void steps_set_limits(struct steps *steps, const struct limits *limits);
/* An offset of UNKNOWN changes nothing. */
void steps_set_clock_offset(struct steps *steps, int64_t offset_ns);

/* The nearest step strictly before or after a stamp, or NULL. Valid until a step is added. */
const struct step *steps_before(const struct steps *steps, int64_t rank, int64_t stamp_ns);
const struct step *steps_after(const struct steps *steps, int64_t rank, int64_t stamp_ns);
/* The step that follows this one on its rank, or NULL. */
const struct step *steps_next(const struct steps *steps, int64_t rank, const struct step *step);
/* The stamp of the count-th step before a time, or UNKNOWN if there are fewer. */
int64_t steps_back_ns(const struct steps *steps, int64_t rank, int64_t stamp_ns, uint64_t count);
/* False if steps from that time have been forgotten. */
bool steps_reach(const struct steps *steps, int64_t rank, int64_t stamp_ns);
/* How many steps ended after from_ns, up to and including until_ns. */
int64_t steps_between(const struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns);
/* The stamp of an output's step. The two can differ a little if there are several front ends. */
int64_t steps_stamp_of(const struct steps *steps, int64_t rank, int64_t output_ns);
/* The rank, if just one has had steps, or else UNKNOWN. */
int64_t steps_only_rank(const struct steps *steps);
/* The most jobs that one step has held. The rank must have had a step. */
int64_t steps_largest_batch(const struct steps *steps, int64_t rank);
/* The cap on sequences if the options give it, and otherwise the largest batch. */
int64_t steps_capacity(const struct steps *steps, int64_t rank);
/*
 * Whether the step could have taken another job: it only decoded, and its batch was under its
 * rank's capacity. before is the step before it, or NULL.
 */
bool steps_had_room(const struct steps *steps, int64_t rank, const struct step *step,
		    const struct step *before);

static inline bool steps_are_sync(const struct steps *steps)
{
	return steps->scheduling == SCHEDULING_SYNC;
}

/* Notes that a job was scheduled at this time. */
void steps_mark_scheduled(struct steps *steps, int64_t rank, int64_t scheduled_ns);
/* Notes that a prompt was computed in the steps that ended after from_ns, up to until_ns. */
void steps_mark_prefill(struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns);

struct start_caveats {
	bool depends_on_mode; /* a sync engine and an async one would give different answers */
	bool is_guess;
};

/*
 * When a scheduler's decision about a job took effect, by rules 3 and 4 of starts.h. decided_ns is
 * the stamp of the decision, and sampled_ns that of the job's first token.
 */
int64_t steps_effective_ns(const struct steps *steps, int64_t rank, int64_t decided_ns,
			   int64_t sampled_ns, struct start_caveats *caveats);
