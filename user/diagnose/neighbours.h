/*
 * A neighbour is another request that was in the engine while this request waited or was prefilled.
 * A request with n>1 or a list of prompts has several jobs there, but is still one neighbour.
 */
#pragma once

#include "timeline/request_context.h"

/* The time in which at least one of a neighbour's jobs was in some state. */
struct presence {
	int64_t from_ns, until_ns; /* the first start and the last end, or UNKNOWN */
	int64_t in_wait_ns;	   /* the part in which this request waited for the engine */
	int64_t in_prefill_ns;	   /* the part in which this request was being prefilled */
	int64_t jobs, tokens;	   /* the jobs that were in that state, and their uncached tokens */
};

struct neighbour {
	int64_t group; /* identifies the request */
	struct presence prefilling, running;
	struct presence abandoned; /* running after its client had left */
	bool tokens_are_guess, start_is_guess;
};

/* Groups a buffer of job intervals by request, and frees it. Returns a buffer of neighbours. */
struct buffer neighbours_of(const struct request_context *context, struct buffer *jobs);

/*
 * A job has no interval in the history until its first token. This finds a job that still has no
 * token but was most likely prefilled in the same steps as this request, and makes an interval for
 * it. Returns false if there is no such job.
 */
bool find_unfinished_prefill(const struct request_context *context, struct interval *prefill);
