/*
 * Rebuilds the first worker's steps from its calls, since the engine channel shows no step.
 *
 * In each turn of its loop, the worker does three things:
 *
 * 1. It lists a batch's members for the KV cache manager. These calls are a listing. One call
 *    of the scheduler can stand for them: see choice.h.
 * 2. It launches the batch, which is then a step in flight.
 * 3. It builds a response for every active request. These calls are a round.
 *
 * A round means that the oldest step in flight has ended. Without overlap that is the batch just
 * launched. With overlap, the default, it is the batch before. A turn with nothing to launch has
 * only the round. The code's special cases are for turns that break this pattern: a batch that is
 * listed twice, a round with no calls, and a step whose members have all finished.
 *
 * Calls name a request by the engine's own id. binding.h ties that id to the front end's.
 *
 * If every response carries the engine's own times, only the rounds are followed: see times.h.
 */
#pragma once

#include "engine/engine.h"
#include "engine/trtllm/choice.h"

#define MAX_STEP_MEMBERS 8192
#define KEPT_STAMPS 64
#define KEPT_ROUNDS 8192
/* By how much one step of decode can differ from the last. */
#define STEP_SPREAD_NS (3 * NS_PER_MS)

/* A request, as the worker knows it. */
struct sequence {
	int64_t id, prompt_tokens;
	int64_t seen_ns, scheduled_ns, started_ns, sampled_ns;
	int64_t first_answered_ns;     /* of its first call in a round */
	int64_t first_step, last_step; /* of the steps that gave it a token */
	int64_t token_steps, preemptions;
	int64_t listed_in, answered_in,
		grew_in; /* the last listing, round and growth that had it */
	int prompt_steps_in_flight;
	bool decodes, is_preempted, is_bound, has_response;
};

/* The members of one batch, from its listing. */
struct batch_list {
	int64_t number, opened_ns, reopened_ns, started_ns;
	size_t count, prompts, repeats;
	bool is_all_new; /* none of its members has run before */
	bool is_over;	 /* it had no live member, and ended with no round */
	struct listed {
		int64_t id;
		bool in_prompt;
	} members[MAX_STEP_MEMBERS];
};

struct round {
	int64_t stamp_ns;
	int members;		 /* the requests that it had a call for */
	int unanswered;		 /* of those, the ones whose first response had not been seen */
	bool has_earlier_member; /* one of them was in an earlier round too */
};

/* Which requests' responses have carried the engine's own times. */
enum times_seen { TIMES_NOT_YET, TIMES_ALWAYS, TIMES_NOT_ALWAYS };

struct worker {
	int64_t probed_ns, scheduling;
	struct batch_list lists[5], *listing, *in_flight[2], *reported[2];
	size_t in_flight_count;
	size_t repeats; /* how many extra times this model lists each batch */
	int64_t batches, rounds, steps;
	int64_t growths;       /* runs of calls that make room in the KV cache for new tokens */
	bool is_growing;       /* the last call made room for a member's token */
	bool ended_first_step; /* the last round was taken to end an all-new batch */
	int64_t round_ns, grew_ns, decode_step_ns;
	int64_t stamps_ns[KEPT_STAMPS]; /* by step */
	int64_t mispaired_ns; /* when a response last showed a round matched to the wrong step */
	int early_answers;    /* tokens in a row that came a round sooner than expected */

	int64_t answered_ns;		     /* of the last call of a round */
	struct round round_log[KEPT_ROUNDS]; /* by their numbers, which count from 1 */
	enum times_seen times;		     /* this outlasts a fresh start */
	bool is_timed;			     /* listings are not followed */
	bool has_stream_interval;	     /* a running request has been left out of a round */

	struct choice choice; /* its verdict outlasts a fresh start */

	/* For times.c. */
	int64_t woke_ns; /* when a request was last scheduled with no step in flight */

	/* For jobs.c and binding.c. */
	int64_t id_offset; /* a request's engine id minus its position */
	int misreads;	   /* in a row */
	bool has_bound, is_misread;
};

/* The origin of the front end that started the worker, given that of one that came later. */
struct origin launcher_origin(const struct origin *origin);
/* The worker that the origin's front end started, or NULL if no call has been seen. */
struct worker *worker_of(const struct origin *origin);
/* A first response has come, with or without the engine's own times. */
void worker_note_times(struct worker *worker, bool are_given);
/* Starts the worker afresh if calls have been missed. has_no_listings: those probes are off. */
struct worker *worker_find_or_add(const struct call *call, bool has_no_listings);
/* The sequence with this engine id, or NULL. */
struct sequence *sequence_of(const struct origin *origin, int64_t id);
/* NULL for a dummy request, which pads a CUDA graph or keeps an idle rank in step. */
struct sequence *sequence_find_or_add(const struct origin *origin, int64_t id);
void sequence_forget(const struct origin *origin, int64_t id);

void worker_open_listing(struct worker *worker, const struct origin *origin);
/* Ends a listing. Its batch is either a new step, or the last step listed again. */
void worker_close_listing(struct worker *worker, const struct origin *origin);
/* Call this at the first call of a round. */
void worker_take_round(struct worker *worker, const struct origin *origin);
/* A response has a token from a step that was thought to be in flight, so end that step. */
void worker_catch_up(struct worker *worker, const struct origin *origin, struct sequence *sequence);
