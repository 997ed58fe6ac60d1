/*
 * What each prefix cache has been given to hold, and in which order.
 *
 * A request uses the nodes of its prompt (prefixes.h) from its start to its end. The engines evict
 * the prefix whose last use ended longest ago, from its far end. So whether a token is still cached
 * depends on one number, its reuse distance: the distinct tokens that are in use or have been used
 * since, and those before it in its own prompt. A cache of any size has the token if the distance
 * is less than that size. This is Mattson's stack algorithm, and it answers for all sizes at once.
 *
 * When a request gets its first token, the history notes the state of each stretch of its prompt.
 * miss.h later compares those with what the engine says was cached.
 *
 * Amounts are in the unit of the prompts: tokens, or bytes for prompts that were taken from bodies.
 */
#pragma once

#include "capture/event.h"
#include "timeline/cache/prefixes.h"
#include "timeline/cache/ring.h"

#define BYTES_PER_TOKEN 4 /* in a body, roughly */
#define MAX_PROMPTS 16384
#define MAX_CACHES 256
#define MAX_STRETCHES_OF_PROMPT 4
#define SIZE_SAMPLES 15

/* The state of a stretch of a prompt that an earlier prompt had too. */
enum stretch_state {
	STRETCH_IDLE,	   /* its last use has ended */
	STRETCH_RESET,	   /* and the cache has been emptied since */
	STRETCH_IN_USE,	   /* a running request has it */
	STRETCH_COMPUTING, /* and had no token yet when this request started */
	STRETCH_UNSETTLED, /* it has had no user yet that started before this request */
	STRETCH_ELSEWHERE, /* only the cache of another rank has had it */
};

struct prompt_stretch {
	int32_t until; /* it starts where the one before ends */
	enum stretch_state state;
	int64_t distance; /* of its first position, if it is idle */
	int64_t own_part; /* how much of that distance is earlier positions of the same prompt */
	int64_t other;	  /* the prompt that last used it, if it is idle */
};

/* The prefix cache of one data-parallel rank, or of one server behind a router. */
struct cache {
	int64_t port, rank;  /* port is UNKNOWN if its prompts are token ids */
	int64_t users, held; /* the running requests, and the distinct positions that they have */
	int64_t most_held;
	/* For each request that has started: its uncached tokens, once its exchange is known. */
	struct prompt_ring starts;
	/* For each request that has ended: the positions that no later request has used. */
	struct prompt_ring releases;

	/* Its size, as steps have shown it: the median of the latest samples, or 0. */
	int64_t sampled_size, size_samples[SIZE_SAMPLES], size_sample_count;

	/* What the engine's hits and misses have shown. miss.c writes this. */
	struct cache_habits {
		int64_t farthest_hit, nearest_eviction; /* distances, or 0 */
		int64_t offered_reply_tokens, reused_reply_tokens;
		bool has_hit;	      /* some request has had cached tokens */
		bool missed_sure_hit; /* since the last hit, it lacked what it cannot have evicted
				       */
	} habits;
};

struct past_prompt {
	struct cache *cache; /* NULL until it has started */
	int64_t started_ns;
	int64_t exchange;      /* of its request, or 0 until that is known */
	int64_t cached_tokens; /* or UNKNOWN */
	int64_t prompt_tokens; /* UNKNOWN for a body, until its job or its record gives them */
	struct prompt_match match;

	struct prefix *last_node;
	int64_t port, output_tokens;
	int64_t first_token_ns, last_ns;
	bool has_ended;
	int64_t start, release; /* its numbers in the cache's rings, or 0 */
	size_t stretch_count;
	struct prompt_stretch stretches[MAX_STRETCHES_OF_PROMPT];
};

/* All zeros is empty. */
struct cache_history {
	struct past_prompt *prompts; /* a ring, by their numbers */
	struct prefixes prefixes;
	struct cache *caches[MAX_CACHES];
	size_t cache_count;
	int64_t reset_ns; /* of the latest call that emptied the caches, or 0 */
};

/* How a request's use of the cache began. Times are on the host's clock. */
struct cache_start {
	int64_t rank, started_ns, first_token_ns;
	int64_t cached_tokens, prompt_tokens; /* or UNKNOWN */
};

void cache_history_free(struct cache_history *history);
/* Takes the match of an event, and returns its number, or 0. For a body, give the server's port. */
int64_t cache_history_add(struct cache_history *history, const struct prompt_match *match,
			  int64_t port);
void cache_history_reset(struct cache_history *history, int64_t time_ns);
/* Takes an EVENT_STEP, whose use of the KV cache shows the size of its rank's cache. */
void cache_history_take_step(struct cache_history *history, const struct event *step);

/* The rest take a prompt's number, and do nothing for 0 or for a prompt that is forgotten. */
static inline struct past_prompt *cache_history_find(const struct cache_history *history,
						     int64_t number)
{
	struct past_prompt *prompt =
		history->prompts && number > 0 ? &history->prompts[number % MAX_PROMPTS] : NULL;

	return prompt && prompt->match.number == number ? prompt : NULL;
}

/* Only the first call for a prompt counts, and likewise for its end. */
void cache_history_start(struct cache_history *history, int64_t number, struct cache_start start);
void cache_history_add_output(struct cache_history *history, int64_t number, int64_t tokens,
			      int64_t time_ns);
void cache_history_end(struct cache_history *history, int64_t number);
/* Names the prompt's request. Its counts may be UNKNOWN. */
void cache_history_describe(struct cache_history *history, int64_t number, int64_t exchange,
			    int64_t prompt_tokens, int64_t cached_tokens);
/* A later prompt has that many tokens of this one's reply, so they no longer count twice. */
void cache_history_reuse_reply(struct past_prompt *prompt, int64_t tokens);

static inline bool past_prompt_is_body(const struct past_prompt *prompt)
{
	return known(prompt->port);
}
