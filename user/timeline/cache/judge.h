/* Sorts one prompt's uncached tokens into the kinds of miss.h. */
#pragma once

#include "engine/limits.h"
#include "timeline/cache/history.h"
#include "timeline/cache/miss.h"

/* Fewer missed tokens than this are rounding: a cache holds whole blocks, and never a last token.
 */
#define LEAST_MISSED_TOKENS 32
#define MOST_PROMPT_TOKENS (1 << 24)

struct judged_prompt {
	int64_t number;
	int64_t prompt_tokens, cached_tokens; /* as the engine counts them, or UNKNOWN */
	bool has_external_tokens;	      /* some of those came from outside its own cache */
	bool caches_by_slot;		      /* as in struct engine_traits */
	bool is_glance; /* it is judged for another request's sake, so nothing is learnt from it */
	const struct limits *limits;
};

/* Also learns from the prompt, so call it once for each, glances apart. All zeros if unknown. */
struct cache_miss cache_judge(struct cache_history *history, const struct judged_prompt *judged);
/* For a capture that has only the bytes with which the body began as an earlier one did. */
struct cache_miss cache_judge_repeat(const struct judged_prompt *judged, int64_t repeated_bytes,
				     int64_t bytes);
