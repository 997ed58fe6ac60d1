/* Goes back through the prompts that came before a request's own. */
#include "timeline/cache/waits.h"

/* No cause is named for less. */
#define LEAST_WAIT_NS (20 * NS_PER_MS)
#define MOST_PROMPTS_AHEAD 16
#define MOST_PROMPTS_SEARCHED 256
/* A guess at a body's tokens can be this many times too high. */
#define GUESS_TIMES 3

/*
 * Some engines give a body's tokens only with its reply's end. Until then a guess has to do, but
 * not if the cached tokens could be all of them: the guess's error would pass for a miss.
 */
static int64_t tokens_of(const struct past_prompt *prompt)
{
	int64_t guess = prompt->match.length / BYTES_PER_TOKEN;

	if (known(prompt->prompt_tokens))
		return prompt->prompt_tokens;
	return prompt->cached_tokens < guess / GUESS_TIMES ? guess : UNKNOWN;
}

static struct cache_miss glance_at(struct cache_history *history, struct judged_prompt judged,
				   const struct past_prompt *other)
{
	judged.is_glance = true;
	judged.number = other->match.number;
	judged.cached_tokens = other->cached_tokens;
	judged.prompt_tokens = tokens_of(other);
	return cache_judge(history, &judged);
}

struct miss_wait cache_find_wait(struct cache_history *history, struct judged_prompt judged,
				 int64_t number, int64_t submitted_ns, int64_t wait_ns)
{
	const struct past_prompt *own = cache_history_find(history, number);
	struct miss_wait wait = {};

	if (!own || wait_ns < LEAST_WAIT_NS)
		return wait;

	int64_t end_ns = submitted_ns + wait_ns, from_ns = end_ns, prefill_ns = 0;
	int64_t uncached = 0, avoidable = 0, ahead = 0;

	for (int64_t back = 1;
	     back <= MOST_PROMPTS_SEARCHED && ahead < MOST_PROMPTS_AHEAD && from_ns > submitted_ns;
	     back++) {
		const struct past_prompt *other = cache_history_find(history, number - back);

		if (!other || other->cache != own->cache || other->started_ns >= end_ns)
			continue;
		if (other->first_token_ns <= submitted_ns)
			break;

		struct cache_miss miss = glance_at(history, judged, other);
		int32_t missed = cache_miss_avoidable_tokens(&miss);
		int64_t started_ns = MAX(other->started_ns, submitted_ns);

		prefill_ns += MAX(MIN(other->first_token_ns, from_ns) - started_ns, 0);
		from_ns = MIN(from_ns, started_ns);
		ahead++;
		if (known(tokens_of(other)) && other->cached_tokens >= 0)
			uncached += MAX(tokens_of(other) - other->cached_tokens, 0);
		avoidable += missed >= LEAST_AVOIDABLE_TOKENS ? missed : 0;
		if (missed > cache_miss_avoidable_tokens(&wait.worst))
			wait.worst = miss;
	}
	if (!avoidable)
		return (struct miss_wait){};

	int64_t examined_ns = ahead == MOST_PROMPTS_AHEAD ? MAX(end_ns - from_ns, 1) : wait_ns;

	wait.us = (int64_t)((double)prefill_ns / (double)examined_ns * (double)avoidable /
			    (double)uncached * (double)wait_ns / NS_PER_US);
	return wait;
}
