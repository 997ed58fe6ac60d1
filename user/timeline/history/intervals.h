/*
 * The recent past of whatever can hold a request up, kept until the requests that it may have held
 * are final. All times are on the host's clock.
 */
#pragma once

#include "base/buffer.h"

#define MAX_HOLDS 32768 /* in each list */
#define HOLD_NAME_BYTES 32

enum hold_kind {
	HOLD_JOB, /* from its start to its first token, and then on to ended_ns */
	HOLD_PREEMPTION,
	HOLD_SILENCE, /* a front end read and wrote nothing for any request */
	HOLD_THROTTLE,
	HOLD_COMPILER,
};

struct hold {
	enum hold_kind kind;
	int64_t from_ns, until_ns;
	int64_t place; /* a rank, or a front end's pid */
	union {
		struct {
			int64_t group, submitted_ns, ended_ns;
			int64_t left_ns; /* when its client did, or UNKNOWN */
			int64_t tokens;	 /* of its prompt, less those that were cached */
			bool tokens_are_guess, start_is_guess, is_deferrable;
		} job;
		/* What the front end had in hand from since_ns on, if that is known. */
		struct {
			int64_t since_ns, exchange, bytes;
			char call[HOLD_NAME_BYTES];
		} silence;
		struct {
			double share; /* of that time */
			int64_t quota_ns, period_ns;
		} throttle;
		char compiler[HOLD_NAME_BYTES];
	};
	int64_t key_ns; /* until_ns, raised so that it never falls along the list */
};

/* All zeros is empty. */
struct holds {
	struct buffer ring;
	int64_t count;
	int64_t most_before_ns, most_after_ns; /* that any hold reaches from its key */
};

/* Returns its index, which is over 0. */
int64_t holds_add(struct holds *holds, struct hold hold);
/* NULL once it has been forgotten. It lasts until the next is added. */
struct hold *holds_at(const struct holds *holds, int64_t index);
/* Tells that a job was still running then. */
void holds_prolong(struct holds *holds, struct hold *job, int64_t ended_ns);
/* The index of the first whose key is then or later. */
int64_t holds_first_from(const struct holds *holds, int64_t key_ns);

/* False if holds from that time have been forgotten. */
static inline bool holds_reach(const struct holds *holds, int64_t time_ns)
{
	return holds->count <= MAX_HOLDS ||
	       holds_at(holds, holds->count - MAX_HOLDS + 1)->key_ns < time_ns;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits all that may overlap that time, and some that do not. */
#define FOR_EACH_HOLD(each, holds, from_ns, until_ns) \
	for (const struct hold *each = holds_at(holds, holds_first_from(holds, from_ns)); \
	     each && each->key_ns - (holds)->most_before_ns <= (until_ns); \
	     each = holds_next(holds, each))
/* The same, with the jobs that were only decoding. */
#define FOR_EACH_RUNNING(each, holds, from_ns, until_ns) \
	FOR_EACH_HOLD (each, holds, (from_ns) - (holds)->most_after_ns, until_ns)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const struct hold *holds_next(const struct holds *holds, const struct hold *hold)
{
	const struct hold *ring = (const struct hold *)holds->ring.data;
	int64_t slot = hold - ring;

	return slot == (holds->count - 1) % MAX_HOLDS ? NULL : &ring[(slot + 1) % MAX_HOLDS];
}

/* How long two stretches of time ran together. One with an unknown end has no length. */
static inline int64_t overlap_ns(int64_t from_ns, int64_t until_ns, int64_t other_from_ns,
				 int64_t other_until_ns)
{
	if (!known(from_ns) || !known(until_ns) || !known(other_from_ns) || !known(other_until_ns))
		return 0;
	return MAX(MIN(until_ns, other_until_ns) - MAX(from_ns, other_from_ns), 0);
}
