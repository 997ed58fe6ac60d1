/*
 * A log of recent intervals: spans of time in which something happened that can delay a request. It
 * is a ring, ordered by when each interval ended. All times are on the host's clock.
 */
#pragma once

#include "base/buffer.h"
#include "capture/event.h"

#define MAX_INTERVALS 32768 /* in each log */
#define INTERVAL_NAME_BYTES 32

enum interval_kind {
	INTERVAL_JOB, /* from a job's start to its first token; it decodes until ended_ns */
	INTERVAL_PREEMPTION,
	INTERVAL_SILENCE, /* a front end read and wrote nothing, for any request */
	INTERVAL_THROTTLE,
	INTERVAL_COMPILER,
	INTERVAL_CALL,	     /* a wait for another service: see calls.h */
	INTERVAL_SLOW_STEPS, /* diagnose/pace.h keeps these, in a log of its own */
};

struct interval {
	enum interval_kind kind;
	int64_t from_ns, until_ns;
	int64_t place; /* a rank, or a front end's pid */
	union {
		struct {
			int64_t group, submitted_ns, ended_ns;
			int64_t left_ns; /* when its client left, or UNKNOWN */
			int64_t tokens;	 /* of its prompt, without the cached ones */
			bool tokens_are_guess, start_is_guess, is_deferrable;
			bool has_adapter;
			uint8_t extras;	      /* as in struct job */
			uint32_t adapter_key; /* as in struct job; old captures name no adapter */
			int64_t exchange;     /* of its request, or 0 if that is not known yet */
		} job;
		/*
		 * What the front end was busy with from since_ns on, if that is known: either a
		 * request that it had read, or a call to another of its endpoints.
		 */
		struct {
			int64_t since_ns, exchange, bytes;
			char call[INTERVAL_NAME_BYTES];
		} silence;
		struct {
			double share; /* of the interval, for which the server was stopped */
			int64_t quota_ns, period_ns;
		} throttle;
		char compiler[INTERVAL_NAME_BYTES];
		struct {
			float share; /* of the interval, that went to waiting */
			int32_t count, thread;
			uint16_t follows; /* how far back in the log the call before it is, or 0 */
			bool is_background;
			char peer[PEER_BYTES];
		} call;
		struct {
			int64_t steps, first_end_ns;
			int64_t unsure_until_ns; /* steps that may have been slow followed until
						    then */
			int64_t busy_ns; /* its length, without any time with nothing to do */
			int64_t cost_ns, excess_ns; /* of its slow steps, which took their sum */
			bool was_idle; /* the engine ran no step, though it had a job to start */
			bool changes_adapter, waited_on_calls;
			bool goes_on;	   /* no step of the usual cost has followed yet */
			bool is_in_flight; /* its one step has not ended */
		} slow;
	};
	int64_t key_ns; /* until_ns, raised if need be to keep the log in order */
};

/* All zeros is empty. */
struct interval_log {
	struct buffer ring;
	int64_t count;
	int64_t max_before_ns, max_after_ns; /* the farthest that any reaches from its key_ns */
};

/* Returns the interval's index, which counts from 1. */
int64_t interval_log_add(struct interval_log *interval_log, struct interval interval);
/* NULL once the interval has been forgotten. The pointer is valid until the next add. */
struct interval *interval_log_at(const struct interval_log *interval_log, int64_t index);
/* Notes that the job was still running at ended_ns. */
void interval_log_prolong(struct interval_log *interval_log, struct interval *job,
			  int64_t ended_ns);
/* The index of the first interval whose key_ns is at least this. */
int64_t interval_log_first_from(const struct interval_log *interval_log, int64_t key_ns);

/* False if intervals from this time have been forgotten. */
static inline bool interval_log_reach(const struct interval_log *interval_log, int64_t time_ns)
{
	return interval_log->count <= MAX_INTERVALS ||
	       interval_log_at(interval_log, interval_log->count - MAX_INTERVALS + 1)->key_ns <
		       time_ns;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits every interval that overlaps this time, and some that do not. */
#define FOR_EACH_INTERVAL(each, interval_log, from_ns, until_ns) \
	for (const struct interval *each = interval_log_at( \
		     interval_log, interval_log_first_from(interval_log, from_ns)); \
	     each && each->key_ns - (interval_log)->max_before_ns <= (until_ns); \
	     each = interval_log_next(interval_log, each))
/* The same, and also the jobs that were only decoding in this time. */
#define FOR_EACH_RUNNING(each, interval_log, from_ns, until_ns) \
	FOR_EACH_INTERVAL (each, interval_log, (from_ns) - (interval_log)->max_after_ns, until_ns)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const struct interval *interval_log_next(const struct interval_log *interval_log,
						       const struct interval *interval)
{
	const struct interval *ring = (const struct interval *)interval_log->ring.data;
	int64_t slot = interval - ring;

	return slot == (interval_log->count - 1) % MAX_INTERVALS ?
		       NULL :
		       &ring[(slot + 1) % MAX_INTERVALS];
}

/* How long two spans of time overlap. A span with an unknown end overlaps nothing. */
static inline int64_t overlap_ns(int64_t from_ns, int64_t until_ns, int64_t other_from_ns,
				 int64_t other_until_ns)
{
	if (!known(from_ns) || !known(until_ns) || !known(other_from_ns) || !known(other_until_ns))
		return 0;
	return MAX(MIN(until_ns, other_until_ns) - MAX(from_ns, other_from_ns), 0);
}
