/*
 * Chooses the cause that delayed one request the most. A blame is a cause, together with what the
 * cause cost that request and the evidence for it.
 *
 * blame_find() goes through the table in causes.c three times:
 *
 * 1. Measure. Each row's function estimates how much of the TTFT the cause took. It reads the
 *    request's record, and the timeline's history of steps, jobs and stalls during the wait.
 * 2. Discount. One delay can show up as several causes: while a step stalls, the queue looks
 *    saturated and the GPU idle. So the cost of slow steps is subtracted from the engine's other
 *    causes. Then most causes shrink by the share of the wait in which the server was throttled.
 * 3. Choose. The costliest cause wins, if it took a quarter of the TTFT and its row's least cost.
 *    The rows' priorities break a tie.
 *
 * A request that got no token is judged in the same way, by its wait until it gave up.
 *
 * Often no cause wins. The prefill of a request's own long prompt, for one, is nobody's fault.
 */
#pragma once

#include "diagnose/binding.h"
#include "diagnose/causes.h"
#include "timeline/history/intervals.h"
#include "timeline/record.h"

/*
 * The numbers in the evidence, under the names that they have in JSON. Each is UNKNOWN if it was
 * not seen, or has no bearing on the cause.
 */
#define BLAME_FIGURES(X) \
	X(rank) \
	X(running) \
	X(waiting) \
	X(kv_cache_percent) \
	X(preemptions) \
	X(other_rank) \
	X(other_rank_running) \
	X(blockers) \
	X(blocker_tokens) \
	X(blocker_bytes) \
	X(prompt_tokens) \
	X(repeated_tokens) \
	X(cached_tokens) \
	X(diverged_at_token) \
	X(request_bytes) \
	X(calls) \
	X(slow_steps) \
	X(slow_steps_ms) \
	X(expected_ms) \
	X(backlog_ms) \
	X(cpu_limit_percent) \
	X(prefill_steps) \
	X(attempts) \
	X(open_requests) \
	X(other_open_requests) \
	X(step_time_percent)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define AS_BLAME_MEMBER(name) int64_t name;

#define PLACE_BYTES 96

struct cache_evidence {
	struct cache_miss miss;
	char evictor_id[RECORD_ID_BYTES]; /* or "" */
	bool is_own;	   /* if not, the miss is that of a request that it waited for */
	int64_t waited_ns; /* the part of the cost that it spent in the queue */
};

struct blame {
	enum cause cause;
	bool may_be_warm_up;	       /* a healthy server has a few of these when it starts */
	bool blocker_tokens_are_guess; /* estimated from the size of the request's body */
	uint8_t extras;		       /* for CAUSE_COSTLY_REQUEST: as in struct job */
	int64_t ns;		       /* an estimate of what the cause cost the request */
	/* The same for all requests that one stall, long prompt or compilation delayed; or 0. */
	int64_t occasion;
	/* If the cause's advice depends on the evidence: the same where that is the same. Or 0. */
	int kind;
	int64_t from_ns, until_ns; /* the stall, on the clock of the events; or UNKNOWN */
	/* The compiler, the HTTP call's path, or the reason for a deferral or a miss; or "". */
	char name[INTERVAL_NAME_BYTES];
	char peer[PEER_BYTES];		  /* the service that was waited for, or "" */
	char place[PLACE_BYTES];	  /* the proxy, or the other replica; or "" */
	char blocker_id[RECORD_ID_BYTES]; /* of the request that is most to blame, or "" */
	BLAME_FIGURES(AS_BLAME_MEMBER)
	int64_t slow_steps_ns;	/* the part of ns that the engine's steps lost */
	double throttled_share; /* of the wait. Only CAUSE_THROTTLED sets this. */
	enum cause reason;	/* what stalled the stream, or what filled the overloaded replica */
	enum binding binding;	/* of the request's wait, even if it has no cause */
	struct cache_evidence cache; /* only CAUSE_CACHE_MISSES sets this */
};

/* A blame with no cost, and unknown figures. */
struct blame blame_empty(enum cause cause);
/* Names the request of that job, which is on the same server as the record. */
void blame_set_blocker(struct blame *blame, const struct record *record,
		       const struct interval *job);

/* Whether a cause that cost that much of a wait is named. */
bool blame_is_notable(enum cause cause, int64_t ns, int64_t wait_ns);
/* The record must still have its context. The cause is CAUSE_NONE if no cause stands out. */
struct blame blame_find(const struct record *record);

static inline enum cause record_cause(const struct record *record)
{
	return record->blame ? record->blame->cause : CAUSE_NONE;
}
