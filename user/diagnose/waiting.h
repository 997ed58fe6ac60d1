/* Questions about a request's wait that both its cause and its explanation depend on. */
#pragma once

#include "timeline/request_context.h"

/* A longer wait is judged by its last this many steps. */
#define MOST_STEPS 512
/* The longest gap between the end of a job and the start of the job that takes its slot. */
#define SLOT_REUSE_NS (100 * NS_PER_MS)
/* A KV cache that is this full, in parts per million, has no room for any request. */
#define FULL_KV_PPM 900000
/* One that is less full than this is never named as the limit. */
#define LEAST_BINDING_KV_PPM 200000
/*
 * A step is blamed whole if a compiler ran for one part in this many of the step. Triton does most
 * of its compiling inside the server's process, and starts ptxas only at the end.
 */
#define COMPILER_ONE_IN 10

/*
 * The record's context. If the request got no token, SAMPLED is when it gave up, and STARTED is
 * when it may have left the queue. One that could not be joined to its job is taken to have been
 * submitted when it was read.
 */
struct request_context context_until_giving_up(const struct record *record);
/* Where the last MOST_STEPS steps of the request's wait begin. */
int64_t examined_from_ns(const struct request_context *context);
/* Whether the engine ran nothing for most of the request's wait, as its KV cache was taken. */
bool waited_for_pinned_blocks(const struct request_context *context);

/*
 * For how much of that time the request waited for the front end: its bytes had arrived but were
 * not read, or its first token was ready but not written.
 */
static inline int64_t front_end_wait_ns(const struct request_context *context, int64_t from_ns,
					int64_t until_ns)
{
	int64_t released_ns = known(context->marks[SAMPLED]) ?
				      context->marks[SAMPLED] + context->withheld_ns :
				      UNKNOWN;

	return context_overlap_ns(context, RECEIVED, READ, from_ns, until_ns) +
	       overlap_ns(released_ns, context->marks[WRITTEN], from_ns, until_ns);
}

/*
 * A stall of the front end records the request or HTTP call that the front end was handling. That
 * one is the culprit if it was being handled for most of the time that the stall cost this request.
 */
static inline bool stall_has_culprit(const struct request_context *context,
				     const struct interval *stall)
{
	return (context->shows_submissions || !stall->silence.exchange) &&
	       front_end_wait_ns(context, stall->silence.since_ns, stall->until_ns) >
		       front_end_wait_ns(context, stall->from_ns, stall->until_ns) / 2;
}

/*
 * Whether waiting through that many steps shows that the batch had no room for the request. Every
 * request waits for the steps that are in flight, and a deferred request does so a second time.
 */
static inline bool waited_for_room(const struct request_context *context, int64_t steps_waited)
{
	int64_t in_flight = steps_are_sync(&context->jobs->steps) ? 1 : 2;

	return steps_waited > (known(context->deferred_from_ns) ? 2 * in_flight + 2 : in_flight);
}

/*
 * For engines that do not show every step: whether the request started just as another job ended,
 * which had been decoding for much of the wait.
 */
static inline bool took_a_freed_slot(const struct request_context *context, int64_t wait_ns)
{
	int64_t started_ns = context->marks[STARTED];

	FOR_EACH_RUNNING (other, &context->jobs->job_intervals, started_ns - SLOT_REUSE_NS,
			  started_ns)
		if (context_is_other_job(context, other) &&
		    other->job.ended_ns > started_ns - SLOT_REUSE_NS &&
		    other->job.ended_ns < context->marks[SAMPLED] - NS_PER_MS &&
		    context_waited_ns(context, other->until_ns, other->job.ended_ns) >
			    MIN(wait_ns / 2, SLOT_REUSE_NS))
			return true;
	return false;
}
