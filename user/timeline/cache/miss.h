/*
 * Why a request's uncached tokens were not cached.
 *
 * The engine says how many tokens it had, and history.h what it could have had. The tokens in
 * between missed, and the state of their stretch says why. Of the tokens past the shared prefix,
 * those that repeat an earlier prompt have diverged, and the rest are new.
 *
 * A reason is given only where the evidence leaves no other. Above all, an idle prefix counts as
 * evicted only if enough else has been in the cache since to push it out.
 */
#pragma once

#include "base/base.h"

#define MAX_REUSES 4
/* A request is blamed on its misses, or blames others, only from this many tokens on. */
#define LEAST_AVOIDABLE_TOKENS 128

enum miss_kind {
	MISS_NONE,
	MISS_COLD,     /* no earlier prompt in the trace had them */
	MISS_DIVERGED, /* an earlier prompt had them, but after another prefix */
	MISS_EVICTED,
	MISS_IN_FLIGHT, /* a request that was still running had them */
	MISS_DISABLED,
	MISS_OTHER_REPLICA, /* only analysis/hops/fleet.h can tell */
	/* These are no record's cache_miss_reason. */
	MISS_OTHER_RANK,
	MISS_UNEXPLAINED, /* an earlier prompt began with them, and no reason fits */
	MISS_UNKNOWN,	  /* too little is known to say whether they could have been cached */
	MISS_KINDS
};

#define MISS_REASONS MISS_OTHER_RANK
/* As records and reports spell them. */
extern const char *const miss_names[MISS_KINDS];

/* A stretch of a prompt that a large enough cache has. It starts where the one before ends. */
struct reuse {
	int32_t until;
	int32_t distance; /* the cache has its nth token if it holds this many tokens and n more */
};

/* Amounts are in tokens. All zeros means that nothing is known. */
struct cache_miss {
	int32_t tokens[MISS_KINDS]; /* they add up to the uncached tokens */
	enum miss_kind largest;	    /* of the kinds that could have been hits, or MISS_NONE */
	int32_t cached, shared;	    /* shared is the prefix that earlier prompts had too */
	int64_t number, parent;	    /* of its prompt, and of the one that it shares that with */
	double us_per_token;	    /* of its prefill, or 0 */
	bool is_compared; /* its prompt was compared with others; old captures only show repeats */
	bool is_estimate; /* it is from the body */
	bool has_new_salt;
	bool is_guess; /* for MISS_OTHER_REPLICA: no prompts were compared, but only their lengths
			*/

	/* For MISS_EVICTED: a reset, or the requests that ran since the prefix was last used. */
	bool was_reset;
	int32_t evictors, evicting_tokens;
	int64_t largest_evictor; /* its exchange, or 0 */
	int32_t largest_evictor_tokens;
	bool was_declined; /* for MISS_DISABLED: the request itself asked for no cache */

	int32_t cache_tokens;		 /* the size of the cache, or 0 if that is not known */
	struct reuse reuses[MAX_REUSES]; /* those that are not used have an `until` of 0 */
};

/* The part of a request's wait in the queue in which other requests' misses were computed. */
struct miss_wait {
	int64_t us;
	struct cache_miss worst; /* of the one that missed most */
};

/* Whether tokens of this kind had been computed before, so that they could have been hits. */
static inline bool miss_is_avoidable(enum miss_kind kind)
{
	return kind > MISS_COLD && kind < MISS_UNKNOWN;
}

int32_t cache_miss_avoidable_tokens(const struct cache_miss *miss);
enum miss_kind cache_miss_largest(const struct cache_miss *miss);
/* How many tokens a cache of that size would have had, where this one had `cached`. */
int32_t reuses_cached_tokens(const struct reuse reuses[MAX_REUSES], int32_t cached,
			     double cache_tokens);
