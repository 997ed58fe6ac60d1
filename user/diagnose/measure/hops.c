/* Prices and words the causes that other hops show. */
#include "diagnose/measure/hops.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "diagnose/measure/cache.h"

/* Slow steps cost every request a little, so they are named well below what a user can feel. */
#define LEAST_SLOWNESS_NS (10 * NS_PER_MS)

enum proxy_part { PROXY_OWN = 1, PROXY_CALLS, PROXY_REPLY };
static const char *const proxy_part_names[] = { NULL, "request", "calls", "reply" };

static int64_t wait_ns_of(const struct record *record)
{
	return MAX(field_ns(record, F_TTFT), field_ns(record, F_WAITED));
}

static void set_blame(struct record *record, const struct blame *blame, const char *place,
		      struct blame *storage)
{
	enum binding binding = record->blame ? record->blame->binding : BINDING_NONE;

	*storage = *blame;
	storage->binding = binding;
	snprintf(storage->place, sizeof(storage->place), "%s", place);
	record->blame = storage;
	record->text[F_CAUSE] = cause_id(blame->cause);
}

static bool explains_most(const struct record *record, const struct blame *blame)
{
	return blame_is_notable(blame->cause, blame->ns, wait_ns_of(record)) &&
	       (!record->blame || blame->ns > record->blame->ns);
}

bool proxy_may_be_to_blame(const struct proxy_times *times)
{
	return times->attempts > 1 ||
	       (times->own_us + times->calls_us + MAX(times->reply_us, 0)) * NS_PER_US >=
		       NOTICEABLE_NS;
}

/* An attempt that fails at once delays nobody much, but it still adds to the replicas' load. */
void blame_proxy(struct record *record, const struct proxy_times *times, struct blame *storage)
{
	struct blame slow = blame_empty(CAUSE_SLOW_PROXY), retries = blame_empty(CAUSE_RETRIES);

	slow.ns = (times->own_us + times->calls_us + MAX(times->reply_us, 0)) * NS_PER_US;
	slow.kind = times->reply_us > times->own_us + times->calls_us ? PROXY_REPLY :
		    times->calls_us > times->own_us		      ? PROXY_CALLS :
									PROXY_OWN;
	blame_set_name(&slow, proxy_part_names[slow.kind]);
	if (explains_most(record, &slow))
		set_blame(record, &slow, times->name, storage);
	retries.ns = MAX(times->retry_us, 1) * NS_PER_US;
	retries.attempts = times->attempts;
	if (times->attempts > 1 && (!record->blame || retries.ns > record->blame->ns))
		set_blame(record, &retries, times->name, storage);
}

void word_slow_proxy(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "in %s, most of it %s", blame->place,
		     blame->kind == PROXY_REPLY ?
			     "between getting the first token and passing it on" :
		     blame->kind == PROXY_CALLS ?
			     "in calls to other services before it forwarded the request" :
			     "before it forwarded the request");
}

void advise_slow_proxy(struct advice *advice, const struct blame *blame)
{
	if (blame->kind == PROXY_REPLY)
		advice->text =
			"turn off its buffering of replies, such as nginx's proxy_buffering, and any compression or output filter; if it is short of CPU, give it more workers";
	else if (blame->kind == PROXY_CALLS)
		advice->text =
			"speed up what it calls first, such as a tokenizer, a guardrail or an authorisation service";
}

void word_retries(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "to attempts that failed: %s sent it upstream %" PRId64 " times",
		     blame->place, blame->attempts);
}

bool cause_is_queueing(enum cause cause)
{
	return cause == CAUSE_SATURATED || cause == CAUSE_KV_CACHE || cause == CAUSE_LONG_PROMPTS;
}

void blame_imbalance(struct record *record, const struct roomy_replica *other,
		     struct blame *storage)
{
	struct blame blame = blame_empty(CAUSE_IMBALANCE);

	blame.ns = record->blame->ns;
	blame.reason = record->blame->cause;
	blame.running = record->blame->running;
	blame.waiting = record->blame->waiting;
	blame.open_requests = llround(other->own_open);
	blame.other_open_requests = llround(other->open);
	blame_set_name(&blame, other->served_nothing ? "idle" : "");
	set_blame(record, &blame, other->name, storage);
}

void word_imbalance(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(
		to, "in the queue of a replica with about %" PRId64 " requests open. Meanwhile %s ",
		blame->open_requests, blame->place);
	if (*blame->name)
		sentence_add(
			to, "served nothing at all, so ttft cannot see that it has the same model");
	else
		sentence_add(to, "had about %" PRId64 ", and no queue", blame->other_open_requests);
}

/* A slow replica falls behind, so its queue is put down to its steps too. */
void blame_slow_replica(struct record *record, double times, const char *twin,
			struct blame *storage)
{
	struct blame blame = blame_empty(CAUSE_SLOW_REPLICA);
	int64_t engine_ns = field_ns(record, F_ENGINE_WAIT) + field_ns(record, F_PREFILL) +
			    field_ns(record, F_FIRST_SAMPLE);

	blame.ns = (int64_t)((double)engine_ns * (1 - 1 / times));
	blame.step_time_percent = llround(100 * times);
	if (cause_is_queueing(record_cause(record)))
		blame.ns = MAX(blame.ns, record->blame->ns);
	else if (record->blame || blame.ns < MAX(LEAST_SLOWNESS_NS, wait_ns_of(record) / 5))
		return;
	set_blame(record, &blame, twin, storage);
}

void word_slow_replica(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(
		to,
		"on a replica whose steps take %.1f times as long as those of %s, for batches of the same size",
		(double)blame->step_time_percent / 100, blame->place);
}

/* The tokens come out of those that this replica found new, or repeated after a change. */
static void move_to_other_replica(struct cache_miss *miss, int32_t tokens)
{
	static const enum miss_kind kinds[] = { MISS_COLD, MISS_UNKNOWN, MISS_DIVERGED };

	miss->tokens[MISS_OTHER_REPLICA] = miss->is_compared ? 0 : tokens;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		int32_t moved =
			MIN(miss->tokens[kinds[i]], tokens - miss->tokens[MISS_OTHER_REPLICA]);

		miss->tokens[kinds[i]] -= moved;
		miss->tokens[MISS_OTHER_REPLICA] += moved;
	}
	miss->largest = cache_miss_largest(miss);
}

static void set_miss_reason(struct record *record)
{
	const struct cache_miss *miss = &record->miss;
	int64_t *number = record->number;

	record->text[F_CACHE_MISS_REASON] = miss_names[MISS_OTHER_REPLICA];
	number[F_CACHE_MISS_TOKENS] = miss->tokens[MISS_OTHER_REPLICA];
	number[F_DIVERGED_AT_TOKEN] = UNKNOWN;
	record->estimated[F_DIVERGED_AT_TOKEN] = false;
	record->estimated[F_CACHE_MISS_TOKENS] = true;
	record->estimated[F_CACHE_MISS_REASON] = miss->is_guess;
	if (miss->us_per_token <= 0)
		return;
	number[F_CACHE_MISS] = (int64_t)(miss->us_per_token * miss->tokens[MISS_OTHER_REPLICA]);
	record->estimated[F_CACHE_MISS] = true;
}

void blame_other_replica(struct record *record, int64_t tokens, const char *name, bool is_guess,
			 struct blame *storage)
{
	struct cache_miss *miss = &record->miss;
	int64_t prompt = record->number[F_PROMPT_TOKENS], cached = record->number[F_CACHED_TOKENS];
	int64_t missed = MIN(tokens, prompt) - MAX(MAX(cached, miss->shared), 0);

	/* The router counts in bytes, so its share of the tokens is rough. */
	if (cached < 0 || miss->tokens[MISS_DISABLED] || prompt > INT32_MAX ||
	    missed < MAX(LEAST_AVOIDABLE_TOKENS, prompt / 10))
		return;
	move_to_other_replica(miss, (int32_t)missed);
	if (miss->us_per_token <= 0)
		miss->us_per_token =
			(double)MAX(record->number[F_PREFILL], 0) / (double)(prompt - cached);
	if (miss->largest != MISS_OTHER_REPLICA)
		return;
	miss->is_guess = is_guess;
	set_miss_reason(record);

	struct blame blames[CAUSES];

	blames[CAUSE_CACHE_MISSES] = blame_empty(CAUSE_CACHE_MISSES);
	measure_cache_misses(record, blames);
	if (explains_most(record, &blames[CAUSE_CACHE_MISSES]))
		set_blame(record, &blames[CAUSE_CACHE_MISSES], name, storage);
}
