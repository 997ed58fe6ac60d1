/*
 * Says why a run of steps was slow, and what it cost one request.
 *
 * The first of these that the evidence shows is the reason:
 * - waiting_on_io: the engine slept on calls to another service.
 * - compiling, cpu_throttled: a compiler ran, or the kernel throttled the server.
 * - model_loading: the steps started a job whose adapter was not the last one used.
 * - costly_request: the run began with one job's prefill or first decode, and lasted as long as
 *   that did. A single step counts only for a prompt with media, or whose logprobs are wanted.
 * - engine_stalled, if there is no such evidence. A long run must take three times its cost for
 *   that, since a busy host alone can slow steps twofold.
 *
 * A request loses the excess of the steps that it was there for. The queue behind a run belongs to
 * the run too: each later job starts that much later, until the queue has drained. So a request
 * also loses an earlier run's excess, but no more than the shortest wait of any job in between.
 */
#pragma once

#include "diagnose/causes.h"
#include "timeline/request_context.h"

struct slow_delay {
	struct interval run;
	enum cause cause;
	int64_t ns;	    /* what it cost the request */
	int64_t backlog_ns; /* the part of that which came from the queue that it left */
	/* The costly job, the one whose adapter was loaded, the compiler or the limit; or NULL. */
	const struct interval *culprit;
};

/* These give a buffer of struct slow_delay: until the first token, and between two later times. */
struct buffer slow_delays_of_wait(const struct record *record);
struct buffer slow_delays_between(const struct record *record, int64_t from_ns, int64_t until_ns);

/* What the delays of each cause add up to, and the costliest of them, or NULL if none cost
 * anything. */
struct slow_totals {
	int64_t ns[CAUSES];
	const struct slow_delay *worst[CAUSES];
};

struct slow_totals slow_totals_of(const struct buffer *delays);
