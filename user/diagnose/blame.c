#include "diagnose/blame.h"

#include <string.h>

#include "diagnose/queue.h"

/* A cause is named if it took this part of the wait, and long enough to be felt. */
#define LEAST_ONE_IN 4
#define LEAST_NS (100 * NS_PER_MS)
/* These two come in smaller doses, and the kernel vouches for them. */
#define LEAST_THROTTLED_NS (50 * NS_PER_MS)
#define LEAST_NAGLE_NS (20 * NS_PER_MS)

/* More than this, and the body is mostly not prompt. */
#define MOST_BYTES_PER_TOKEN 12
#define LEAST_MISSED_TOKENS 256
/* Triton compiles in its own process, and starts ptxas only for the end of that. */
#define COMPILER_ONE_IN 10

const char *const cause_ids[CAUSES] = {
	[CAUSE_SATURATED] = "engine_saturated",
	[CAUSE_RANK] = "rank_overloaded",
	[CAUSE_KV_CACHE] = "kv_cache_full",
	[CAUSE_LONG_PROMPTS] = "long_prompts",
	[CAUSE_ABANDONED] = "abandoned_work",
	[CAUSE_DEFERRED] = "deferred",
	[CAUSE_ENGINE_STALL] = "engine_stalled",
	[CAUSE_CACHE_MISSES] = "cache_misses",
	[CAUSE_GPU_IDLE] = "gpu_idle",
	[CAUSE_COMPILING] = "compiling",
	[CAUSE_THROTTLED] = "cpu_throttled",
	[CAUSE_FRONT_END_STALL] = "frontend_stalled",
	[CAUSE_FRONT_END_BUSY] = "frontend_busy",
	[CAUSE_PREPROCESS] = "slow_preprocess",
	[CAUSE_WITHHELD] = "tokens_withheld",
	[CAUSE_NAGLE] = "nagle",
};

static int64_t part_ns(const struct record *record, enum field field)
{
	return MAX(record->number[field], 0) * NS_PER_US;
}

static void name(struct blame *blame, const char *text)
{
	memccpy(blame->name, text, '\0', sizeof(blame->name) - 1);
}

static void blame_front_end(const struct request_context *context, const struct record *record,
			    struct blame blames[CAUSES])
{
	struct blame *stall = &blames[CAUSE_FRONT_END_STALL];
	int64_t longest_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, context->marks[ARRIVED],
			   MAX(context->marks[READ], context->marks[WRITTEN])) {
		if (interval->kind != INTERVAL_SILENCE || interval->place != record->number[F_PID])
			continue;

		int64_t ns = context_unserved_ns(context, interval->from_ns, interval->until_ns);

		stall->ns += ns;
		if (ns <= longest_ns)
			continue;
		longest_ns = ns;
		stall->episode = interval->until_ns;

		bool has_culprit = context_has_culprit(context, interval);

		name(stall, has_culprit ? interval->silence.call : "");
		stall->blocker_bytes = has_culprit && interval->silence.exchange ?
					       interval->silence.bytes :
					       UNKNOWN;
	}
	blames[CAUSE_FRONT_END_BUSY].ns = context_unserved_ns(context, 0, INT64_MAX) - stall->ns;
	/* The tokens may have been kept back. */
	if (record->estimated[F_POSTPROCESS] && !part_ns(record, F_WITHHELD)) {
		stall->ns = MIN(stall->ns, part_ns(record, F_SOCKET_WAIT));
		blames[CAUSE_FRONT_END_BUSY].ns -= part_ns(record, F_POSTPROCESS);
	}
	blames[CAUSE_PREPROCESS].ns = part_ns(record, F_PREPROCESS);
	blames[CAUSE_PREPROCESS].request_bytes = record->number[F_REQUEST_BYTES];
	blames[CAUSE_WITHHELD].ns = part_ns(record, F_WITHHELD);
}

/* A low hit rate is no fault if the prompts are new. These had been sent before. */
static void blame_cache(const struct request_context *context, const struct record *record,
			int64_t prefill_ns, struct blame *blame)
{
	const int64_t *number = record->number;
	int64_t tokens = number[F_PROMPT_TOKENS], cached = number[F_CACHED_TOKENS],
		bytes = number[F_REQUEST_BYTES];

	if (cached < 0 || tokens <= cached || bytes <= 0 || bytes / MOST_BYTES_PER_TOKEN > tokens)
		return;
	blame->prompt_tokens = tokens;
	blame->cached_tokens = cached;
	blame->repeated_tokens =
		(int64_t)((double)tokens * (double)MIN(context->repeated_bytes, bytes) /
			  (double)bytes);
	if (blame->repeated_tokens - cached >= MAX(LEAST_MISSED_TOKENS, blame->repeated_tokens / 2))
		blame->ns =
			(int64_t)((double)prefill_ns * (double)(blame->repeated_tokens - cached) /
				  (double)(tokens - cached));
}

/* A compiler that ran while steps went by held nothing up. */
static void blame_compilers(const struct request_context *context, const struct record *record,
			    struct blame *blame)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t rank = context->rank, from_ns = INT64_MAX, until_ns = UNKNOWN, ran_ns = 0,
		longest_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, context->marks[SUBMITTED],
			   context->marks[SAMPLED]) {
		int64_t ns = context_overlap_ns(context, SUBMITTED, SAMPLED, interval->from_ns,
						interval->until_ns);

		if (interval->kind != INTERVAL_COMPILER || !ns ||
		    steps_between(steps, rank, interval->from_ns - context->shift_ns,
				  interval->until_ns - context->shift_ns) > 1 ||
		    interval->until_ns > context->marks[SAMPLED])
			continue;
		ran_ns += ns;
		from_ns = MIN(from_ns, interval->from_ns);
		until_ns = MAX(until_ns, interval->until_ns);
		if (ns > longest_ns) {
			longest_ns = ns;
			name(blame, interval->compiler);
		}
	}
	if (!ran_ns)
		return;

	const struct step *before = steps_before(steps, rank, from_ns - context->shift_ns),
			  *after = context_step_after(context, until_ns);
	int64_t step_ns =
		after ? context_overlap_ns(context, SUBMITTED, SAMPLED,
					   before ? context_step_end_ns(context, before) : 0,
					   context_step_end_ns(context, after)) :
			0;

	ran_ns = MIN(ran_ns, context_overlap_ns(context, SUBMITTED, SAMPLED, from_ns, until_ns));
	blame->ns = ran_ns >= step_ns / COMPILER_ONE_IN ? MAX(step_ns, ran_ns) : ran_ns;
	blame->episode = until_ns;
	if (known(record->number[F_PREFILL_IDLE]))
		blame->ns = MIN(blame->ns, part_ns(record, F_ENGINE_WAIT) +
						   part_ns(record, F_PREFILL_IDLE) +
						   part_ns(record, F_FIRST_SAMPLE));
}

static void blame_engine(const struct request_context *context, const struct record *record,
			 struct blame blames[CAUSES])
{
	int64_t own_ns =
		part_ns(record, known(record->number[F_PREFILL_OWN]) ? F_PREFILL_OWN : F_PREFILL);

	context_blame_engine(context, record, blames);
	blames[CAUSE_DEFERRED].ns = part_ns(record, F_DEFERRED);
	name(&blames[CAUSE_DEFERRED], record->text[F_DEFERRED_REASON] ?: "");
	blames[CAUSE_GPU_IDLE].ns = part_ns(record, F_PREFILL_IDLE);
	blame_cache(context, record, own_ns, &blames[CAUSE_CACHE_MISSES]);
	blame_compilers(context, record, &blames[CAUSE_COMPILING]);
	/* It is the deeper cause of what it overlaps. */
	for (enum cause cause = CAUSE_SATURATED; cause < CAUSE_COMPILING; cause++)
		blames[cause].ns -= blames[CAUSE_COMPILING].ns;
}

/* A throttled server is slow at everything, so that share is taken from all the other causes. */
static void blame_throttle(const struct request_context *context, struct blame blames[CAUSES])
{
	struct blame *blame = &blames[CAUSE_THROTTLED];
	enum mark last = known(context->marks[WRITTEN]) ? WRITTEN : SAMPLED;
	int64_t length_ns = context_overlap_ns(context, ARRIVED, last, 0, INT64_MAX);
	double stopped_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, context->marks[ARRIVED],
			   context->marks[last]) {
		if (interval->kind != INTERVAL_THROTTLE)
			continue;
		stopped_ns += interval->throttle.share *
			      (double)context_overlap_ns(context, ARRIVED, last, interval->from_ns,
							 interval->until_ns);
		blame->cpu_limit_percent =
			(int64_t)MIN(100 * (double)interval->throttle.quota_ns /
						     (double)interval->throttle.period_ns +
					     0.5,
				     1e9);
	}
	if (stopped_ns <= 0)
		return;
	stopped_ns = MIN(stopped_ns, (double)length_ns);
	for (enum cause cause = 0; cause < CAUSE_NAGLE; cause++)
		blames[cause].ns =
			(int64_t)((double)blames[cause].ns * (1 - stopped_ns / (double)length_ns));
	blame->ns = (int64_t)stopped_ns;
}

struct blame blame_find(const struct record *record)
{
	const struct request_context *context = record->context;
	int64_t wait_ns = part_ns(record, F_TTFT);
	struct blame blames[CAUSES], worst = {};

	/* A loss may have taken the evidence of the true cause. */
	if (record->side == SIDE_CLIENT || wait_ns < LEAST_NAGLE_NS ||
	    record->number[F_EVENTS_LOST])
		return worst;
#define AS_UNKNOWN(figure) .figure = UNKNOWN,
	for (enum cause cause = 0; cause < CAUSES; cause++)
		blames[cause] = (struct blame){ cause, BLAME_FIGURES(AS_UNKNOWN) };
	blames[CAUSE_NAGLE].ns = context->held_by_nagle ? part_ns(record, F_TRANSMIT) : 0;
	if (wait_ns >= LEAST_NS) {
		blame_front_end(context, record, blames);
		if (context_is_remembered(context))
			blame_engine(context, record, blames);
	}
	blame_throttle(context, blames);
	for (const struct blame *blame = blames; blame < blames + CAUSES; blame++) {
		int64_t least_ns = blame->cause == CAUSE_NAGLE	   ? LEAST_NAGLE_NS :
				   blame->cause == CAUSE_THROTTLED ? LEAST_THROTTLED_NS :
								     LEAST_NS;

		if (blame->ns >= MAX(least_ns, wait_ns / LEAST_ONE_IN) && blame->ns > worst.ns)
			worst = *blame;
	}
	worst.ns = MIN(worst.ns, wait_ns);
	return worst;
}
