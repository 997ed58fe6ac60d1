/*
 * The other requests that were in the engine with this one. A request with n>1 or a list of prompts
 * has several jobs there, and still is one rival.
 */
#pragma once

#include "timeline/request_context.h"

/* For how long at least one of a rival's jobs was in some state. */
struct presence {
	int64_t from_ns, until_ns; /* the first start and the last end, or UNKNOWN */
	int64_t in_wait_ns;	   /* while this request waited for the engine */
	int64_t in_prefill_ns;	   /* while this request was being prefilled */
	int64_t jobs, tokens;	   /* of the jobs that met it so, and their uncached tokens */
};

struct rival {
	int64_t group;
	struct presence prefilling, running, abandoned;
	bool tokens_are_guess, start_is_guess;
};

/* Takes a buffer of the holds of jobs, and frees it. Gives a buffer of struct rival. */
struct buffer rivals_of(const struct request_context *context, struct buffer *jobs);
