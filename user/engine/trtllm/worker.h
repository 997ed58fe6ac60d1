/*
 * What the first worker's calls have shown of its steps. They name a request by the engine's own
 * counter, which the link ties to the front end's id only with the first response.
 */
#pragma once

#include "engine/engine.h"

#define MAX_STEP_MEMBERS 8192
#define KEPT_STAMPS 64

/* A request, as the worker knows it. */
struct sequence {
	int64_t id, prompt_tokens;
	int64_t seen_ns, scheduled_ns, started_ns, sampled_ns;
	int64_t first_step, last_step; /* of those that gave it a token */
	int64_t token_steps, preemptions;
	int64_t listed_in, answered_in, grew_in; /* the last of each kind to name it */
	int prompt_steps_in_flight;		 /* those that are still in flight */
	bool decodes, is_preempted, is_bound;
};

struct batch_list {
	int64_t number, opened_ns, reopened_ns, started_ns;
	size_t count, prompts, repeats;
	bool is_all_new; /* none of its members has run before */
	bool is_over;	 /* it ran for nobody, and ended unseen */
	struct listed {
		int64_t id;
		bool in_prompt;
	} members[MAX_STEP_MEMBERS];
};

struct worker {
	int64_t probed_ns, scheduling;
	struct batch_list lists[5], *listing, *in_flight[2], *reported[2];
	size_t in_flight_count, repeats;
	int64_t batches, rounds, growths, steps;
	bool is_growing;       /* the last call gave a member room for a token */
	bool ended_first_step; /* the last round was taken for that of a first step */
	int64_t round_ns, grew_ns, decode_step_ns;
	int64_t stamps_ns[KEPT_STAMPS]; /* by step */
	int64_t mispaired_ns; /* when the link last showed that a step had been paired wrongly */
	int early_answers;    /* in a row */

	/* For the link. */
	int64_t id_offset; /* from a request's place in the order of submission, to its id */
	int misreads;	   /* in a row */
	bool is_misread;
};

/* NULL if no call has been seen. */
struct worker *worker_of(const struct origin *origin);
/* A new one, if calls have been missed. */
struct worker *worker_find_or_add(const struct call *call);
/* NULL if there is none. */
struct sequence *sequence_of(const struct origin *origin, int64_t id);
/* NULL for a dummy, which pads a CUDA graph or keeps an idle rank in step. */
struct sequence *sequence_find_or_add(const struct origin *origin, int64_t id);
void sequence_forget(const struct origin *origin, int64_t id);

void worker_open_listing(struct worker *worker, const struct origin *origin);
/* Takes the batch that has been listed for a new step, or for the last one again. */
void worker_close_listing(struct worker *worker, const struct origin *origin);
/* At the first call of a round. */
void worker_take_round(struct worker *worker, const struct origin *origin);
/* The link has shown a token from a step that was taken to be in flight. */
void worker_catch_up(struct worker *worker, const struct origin *origin, struct sequence *sequence);
