/* What held one request up the most, and what shows it. docs/explain.md gives the rules. */
#pragma once

#include "timeline/history/intervals.h"
#include "timeline/record.h"

enum cause {
	CAUSE_NONE,
	CAUSE_SATURATED,
	CAUSE_RANK,
	CAUSE_KV_CACHE,
	CAUSE_LONG_PROMPTS,
	CAUSE_ABANDONED,
	CAUSE_DEFERRED,
	CAUSE_ENGINE_STALL,
	CAUSE_CACHE_MISSES,
	CAUSE_GPU_IDLE,
	CAUSE_COMPILING,
	CAUSE_THROTTLED,
	CAUSE_FRONT_END_STALL,
	CAUSE_FRONT_END_BUSY,
	CAUSE_PREPROCESS,
	CAUSE_WITHHELD,
	CAUSE_NAGLE,
	CAUSES
};

/* These are public. That of CAUSE_NONE is NULL. */
extern const char *const cause_ids[CAUSES];

static inline const char *cause_id(enum cause cause)
{
	return cause_ids[cause];
}

/* A figure of the evidence is UNKNOWN where it was not seen, or has no bearing on the cause. */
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
	X(request_bytes) \
	X(cpu_limit_percent)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define AS_BLAME_MEMBER(name) int64_t name;

struct blame {
	enum cause cause;
	int64_t ns;	 /* an estimate of what it cost */
	int64_t episode; /* the same for all victims of one stall, long prompt or compilation; or 0
			  */
	char name[INTERVAL_NAME_BYTES]; /* of a compiler, an HTTP call or a reason to defer; or ""
					 */
	BLAME_FIGURES(AS_BLAME_MEMBER)
};

/* For a record that still has its context. The cause is CAUSE_NONE if nothing stands out. */
struct blame blame_find(const struct record *record);

static inline enum cause record_cause(const struct record *record)
{
	return record->blame ? record->blame->cause : CAUSE_NONE;
}
