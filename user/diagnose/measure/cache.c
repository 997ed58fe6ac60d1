/*
 * Prices the tokens that a request computed again, and words why. A low hit rate is no fault if the
 * prompts are new, so only tokens that an earlier prompt had count. timeline/cache/miss.h finds
 * them.
 */
#include "diagnose/measure/cache.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

static struct cache_evidence evidence_of(const struct record *record)
{
	struct cache_evidence evidence = { record->miss };

	snprintf(evidence.evictor_id, sizeof(evidence.evictor_id), "%s",
		 record->text[F_EVICTED_BY] ?: "");
	return evidence;
}

/* An eviction by a reset, and a request that declines the cache, have advice of their own. */
static bool was_asked_for(const struct cache_miss *miss)
{
	return (miss->largest == MISS_EVICTED && miss->was_reset) ||
	       (miss->largest == MISS_DISABLED && miss->was_declined);
}

/* A request that only waited for other requests' misses takes its evidence from the worst of them.
 */
void measure_cache_misses(const struct record *record, struct blame blames[CAUSES])
{
	struct blame *blame = &blames[CAUSE_CACHE_MISSES];
	const struct cache_miss *miss = &blame->cache.miss;
	int32_t missed = cache_miss_avoidable_tokens(&record->miss);
	bool is_own = missed >= LEAST_AVOIDABLE_TOKENS;

	if (is_own)
		blame->cache = evidence_of(record);
	else if (record->miss_wait.us)
		blame->cache = (struct cache_evidence){ record->miss_wait.worst };
	else
		return;
	blame->cache.is_own = is_own;
	blame->cache.waited_ns = record->miss_wait.us * NS_PER_US;
	blame->ns = blame->cache.waited_ns +
		    (is_own ? (int64_t)(miss->us_per_token * missed * NS_PER_US) : 0);
	blame->kind = (int)miss->largest + (was_asked_for(miss) ? MISS_KINDS : 0);
	blame->may_be_warm_up = miss->largest == MISS_IN_FLIGHT ||
				miss->largest == MISS_OTHER_RANK ||
				miss->largest == MISS_OTHER_REPLICA;
	blame->diverged_at_token = miss->largest == MISS_DIVERGED ? miss->shared : UNKNOWN;
	blame_set_name(blame, miss->largest < MISS_REASONS ? miss_names[miss->largest] : "");
	if (!is_own)
		return;
	memcpy(blame->blocker_id, blame->cache.evictor_id, sizeof(blame->blocker_id));
	blame->prompt_tokens = record->number[F_PROMPT_TOKENS];
	blame->cached_tokens = record->number[F_CACHED_TOKENS];
	blame->repeated_tokens = blame->cached_tokens + missed;
}

static void word_eviction(char to[SENTENCE_BYTES], const struct cache_evidence *evidence)
{
	const struct cache_miss *miss = &evidence->miss;

	if (miss->was_reset) {
		sentence_add(to, "A call to the server had emptied the cache");
		return;
	}
	sentence_add(to, "They had been evicted");
	if (miss->evictors)
		sentence_add(to,
			     ": since their last use, %" PRId32
			     " other request%s had put about %" PRId32 " tokens in the cache",
			     miss->evictors, plural(miss->evictors), miss->evicting_tokens);
	if (miss->evictors && miss->cache_tokens)
		sentence_add(to, ", which holds about %" PRId32, miss->cache_tokens);
	if (*evidence->evictor_id)
		sentence_add(to, ". The largest was %s, with about %" PRId32, evidence->evictor_id,
			     miss->largest_evictor_tokens);
}

/* Adds a sentence about the tokens that had been sent before, without its full stop. */
static void word_reason(char to[SENTENCE_BYTES], const struct cache_evidence *evidence)
{
	const struct cache_miss *miss = &evidence->miss;

	switch (miss->largest) {
	case MISS_DIVERGED:
		sentence_add(
			to,
			"The prompt diverged at token %s%" PRId32
			" from an earlier one that it otherwise repeats, and nothing after a change can be reused",
			miss->is_estimate && miss->shared != miss->cached ? "~" : "", miss->shared);
		break;
	case MISS_EVICTED:
		word_eviction(to, evidence);
		break;
	case MISS_IN_FLIGHT:
		sentence_add(to, "The request that had them was still running");
		break;
	case MISS_DISABLED:
		sentence_add(to, miss->was_declined ?
					 "The request itself ruled out the prefix cache" :
					 "Prefix caching is off");
		break;
	case MISS_OTHER_REPLICA:
		sentence_add(
			to, "Only another replica had computed them%s",
			miss->is_guess ?
				", to judge by the prompts' lengths and times alone; a trace of the router would make sure" :
				"");
		break;
	case MISS_OTHER_RANK:
		sentence_add(to, "Only another data-parallel rank had computed them");
		break;
	default:
		sentence_add(to, "No eviction explains that");
		break;
	}
}

static bool has_reason(const struct cache_miss *miss)
{
	return miss->is_compared || miss->largest == MISS_OTHER_REPLICA;
}

static void word_repeat(char to[SENTENCE_BYTES], const struct cache_evidence *evidence,
			int64_t prompt_tokens, int64_t cached_tokens)
{
	sentence_add(to,
		     "about %" PRId64 " of its %" PRId64
		     " prompt tokens had been sent before, but %" PRId64 " were cached",
		     cached_tokens + cache_miss_avoidable_tokens(&evidence->miss), prompt_tokens,
		     cached_tokens);
	if (!has_reason(&evidence->miss))
		return;
	sentence_add(to, ". ");
	word_reason(to, evidence);
}

void word_cache_misses(char to[SENTENCE_BYTES], const struct blame *blame)
{
	const struct cache_evidence *evidence = &blame->cache;

	if (!evidence->is_own) {
		sentence_add(
			to,
			"waiting while other requests recomputed prefixes. One of them missed about %" PRId32
			" tokens that had been sent before. ",
			cache_miss_avoidable_tokens(&evidence->miss));
		word_reason(to, evidence);
		return;
	}
	sentence_add(to, "recomputing a prefix");
	if (evidence->waited_ns >= blame->ns / 10)
		sentence_add(to, ", and waiting while other requests did");
	sentence_add(to, ": ");
	word_repeat(to, evidence, blame->prompt_tokens, blame->cached_tokens);
}

void word_cache_miss(char to[SENTENCE_BYTES], const struct record *record)
{
	const struct cache_evidence evidence = evidence_of(record);
	const struct cache_miss *miss = &record->miss;
	int32_t missed = cache_miss_avoidable_tokens(miss);

	if (missed) {
		word_repeat(to, &evidence, record->number[F_PROMPT_TOKENS],
			    record->number[F_CACHED_TOKENS]);
	} else if (record->text[F_CACHE_MISS_REASON]) {
		missed = miss->tokens[MISS_COLD];
		sentence_add(to, "%s%" PRId32 " of its prompt tokens were new to this trace%s",
			     miss->is_estimate ? "about " : "", missed,
			     miss->has_new_salt ? ", as was its cache salt" : "");
	} else {
		return;
	}
	if (miss->us_per_token > 0)
		sentence_add(to, ". Computing them took about %.0f ms",
			     miss->us_per_token * missed / 1000);
	sentence_add(to, ".");
}

void advise_cache_misses(struct advice *advice, const struct blame *blame)
{
	/* clang-format off */
	static const struct advice by_kind[MISS_KINDS] = {
		[MISS_DIVERGED] = { SETTING_NONE,
			"look at what changes at that token, such as a time, an id, the order of tools or documents, or a turn that is dropped or rewritten. Keep it the same, or move it to the end of the prompt" },
		[MISS_EVICTED] = { SETTING_PREFIX_ROOM,
			"send this replica fewer distinct prefixes" },
		[MISS_IN_FLIGHT] = { SETTING_SHARING,
			"send the requests that share a prefix only once the first of them has ended" },
		[MISS_DISABLED] = { SETTING_PREFIX_CACHE,
			"if it is on, check that the engine can cache prefixes for this model" },
		[MISS_OTHER_REPLICA] = { SETTING_NONE,
			"route by prefix or by session, so that a conversation stays on one replica, or give the replicas a shared KV cache" },
		[MISS_OTHER_RANK] = { SETTING_NONE,
			"send the requests that share a prefix to the same rank" },
		[MISS_UNEXPLAINED] = { SETTING_NONE,
			"check whether the chat template rewrites earlier turns, and whether the model has sliding-window or recurrent layers, whose cache cannot resume at every token" },
	};
	/* clang-format on */
	const struct cache_miss *miss = &blame->cache.miss;

	if (was_asked_for(miss) && miss->largest == MISS_EVICTED)
		*advice = (struct advice){ SETTING_NONE, "empty the prefix cache less often" };
	else if (was_asked_for(miss))
		*advice = (struct advice){
			SETTING_NONE,
			"stop asking for the prompt's log probabilities, and do not set cache_prompt to false"
		};
	else if (has_reason(miss))
		*advice = by_kind[miss->largest];
}
