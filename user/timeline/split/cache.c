/* Fills in why a record's uncached tokens were not cached, and what that cost. */
#include "timeline/cache/uses.h"
#include "timeline/cache/waits.h"
#include "timeline/split/internal.h"

/* Beside new tokens, a kind of miss is the reason if it has this many tokens, or this share. */
#define NOTABLE_TOKENS 256
#define NOTABLE_ONE_IN 10

/* Of a list of prompts, the one that missed most gives the details. */
static void add_miss(struct cache_miss *sum, struct cache_miss miss)
{
	struct cache_miss other = *sum;

	if (!sum->is_compared ||
	    cache_miss_avoidable_tokens(&miss) > cache_miss_avoidable_tokens(sum))
		*sum = miss;
	else
		other = miss;
	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		sum->tokens[kind] = MIN(sum->tokens[kind] + other.tokens[kind], MOST_PROMPT_TOKENS);
	sum->largest = cache_miss_largest(sum);
}

/* Each prompt counts once, as in the record's tokens. False if no job has a prompt. */
static bool judge_jobs(const struct split *split, struct jobs *jobs, struct judged_prompt judged)
{
	const struct group *group = split->request->join.group;
	bool has_prompt = false;

	for (const struct job *job = group ? group->jobs : NULL; job; job = job->next_in_group) {
		judged.number = job->prompt_number;
		judged.prompt_tokens = job->prompt_tokens;
		judged.cached_tokens = job->cached_tokens;
		has_prompt |= job->prompt_number;
		if (job->prompt_number && !job->sample && !job->missed_first)
			add_miss(&split->record->miss, cache_judge(&jobs->cache, &judged));
	}
	return has_prompt;
}

static void judge(const struct split *split, struct jobs *jobs, struct judged_prompt judged)
{
	const struct request *request = split->request;
	const int64_t *number = split->record->number;

	cache_use_end_request(jobs, request);
	cache_history_describe(&jobs->cache, judged.number, request->exchange, judged.prompt_tokens,
			       judged.cached_tokens);
	if (number[F_PROMPT_TOKENS] <= 0 || number[F_CACHED_TOKENS] < 0 || number[F_EVENTS_LOST] ||
	    judge_jobs(split, jobs, judged))
		return;
	if (request->repeated_bytes)
		split->record->miss =
			cache_judge_repeat(&judged, request->repeated_bytes, request->bytes);
	/* The counts of several choices cannot be laid along one body. */
	else if (request->choices_seen <= 1)
		split->record->miss = cache_judge(&jobs->cache, &judged);
}

static bool is_notable(int64_t tokens, int64_t uncached)
{
	return tokens >= NOTABLE_TOKENS || (tokens && tokens * NOTABLE_ONE_IN >= uncached);
}

static enum miss_kind reason_of(const struct cache_miss *miss, int64_t uncached)
{
	const int32_t *tokens = miss->tokens;

	if (is_notable(tokens[miss->largest], uncached))
		return miss->largest < MISS_REASONS ? miss->largest : MISS_NONE;
	if (is_notable(tokens[MISS_UNKNOWN], uncached))
		return MISS_NONE;
	/* A whole hit leaves a block or so. */
	return tokens[MISS_COLD] >= (miss->cached ? LEAST_MISSED_TOKENS : 1) ? MISS_COLD :
									       MISS_NONE;
}

void split_fill_cache(const struct split *split, struct jobs *jobs)
{
	struct record *record = split->record;
	struct cache_miss *miss = &record->miss;
	int64_t *number = record->number;
	const struct judged_prompt judged = {
		.number = split->request->prompt_number,
		.prompt_tokens = number[F_PROMPT_TOKENS],
		.cached_tokens = number[F_CACHED_TOKENS],
		.has_external_tokens = number[F_EXTERNAL_CACHED_TOKENS] > 0,
		.caches_by_slot = request_traits(split->request)->caches_by_slot,
		.limits = &jobs->steps.limits,
	};

	judge(split, jobs, judged);
	if (!miss->is_compared && !miss->shared)
		return;

	int64_t uncached = number[F_PROMPT_TOKENS] - number[F_CACHED_TOKENS];
	int64_t prefill_us = number[known(number[F_PREFILL_OWN]) ? F_PREFILL_OWN : F_PREFILL];

	if (number[F_ENGINE_WAIT] > 0 && known(split->marks[SUBMITTED]))
		record->miss_wait = cache_find_wait(&jobs->cache, judged, miss->number,
						    split->marks[SUBMITTED] * NS_PER_US,
						    number[F_ENGINE_WAIT] * NS_PER_US);
	miss->us_per_token =
		uncached > 0 && prefill_us > 0 ? (double)prefill_us / (double)uncached : 0;

	enum miss_kind reason = reason_of(miss, uncached);

	if (!reason)
		return;
	record->text[F_CACHE_MISS_REASON] = miss_names[reason];
	number[F_CACHE_MISS_TOKENS] = miss->tokens[reason];
	if (known(prefill_us))
		number[F_CACHE_MISS] = (int64_t)(miss->us_per_token * miss->tokens[reason]);
	if (reason == MISS_DIVERGED)
		number[F_DIVERGED_AT_TOKEN] = miss->shared;
	record->estimated[F_CACHE_MISS] = true;
	record->estimated[F_DIVERGED_AT_TOKEN] = miss->is_estimate;
	record->estimated[F_CACHE_MISS_TOKENS] = miss->is_estimate || reason == MISS_DIVERGED;
}
