/* Measures the engine's causes that the request's own record shows. */
#include "diagnose/measure/measure.h"

/* A body with more bytes than this for each prompt token is mostly not prompt. */
#define MOST_BYTES_PER_TOKEN 12
#define LEAST_MISSED_TOKENS 256

void measure_deferred(const struct record *record, struct blame blames[CAUSES])
{
	blames[CAUSE_DEFERRED].ns = field_ns(record, F_DEFERRED);
	blame_set_name(&blames[CAUSE_DEFERRED], record->text[F_DEFERRED_REASON] ?: "");
}

/*
 * A low hit rate is no fault if the prompts are new, so only tokens that an earlier request had
 * sent count as missed. Their cost is their share of the prefill.
 */
void measure_cache_misses(const struct record *record, struct blame blames[CAUSES])
{
	struct blame *blame = &blames[CAUSE_CACHE_MISSES];
	const int64_t *number = record->number;
	int64_t tokens = number[F_PROMPT_TOKENS], cached = number[F_CACHED_TOKENS],
		bytes = number[F_REQUEST_BYTES];

	if (cached < 0 || tokens <= cached || bytes <= 0 || bytes / MOST_BYTES_PER_TOKEN > tokens)
		return;
	blame->prompt_tokens = tokens;
	blame->cached_tokens = cached;
	blame->repeated_tokens =
		(int64_t)((double)tokens * (double)MIN(record->context->repeated_bytes, bytes) /
			  (double)bytes);

	int64_t missed = blame->repeated_tokens - cached;
	int64_t prefill_ns =
		field_ns(record, known(number[F_PREFILL_OWN]) ? F_PREFILL_OWN : F_PREFILL);

	if (missed >= MAX(LEAST_MISSED_TOKENS, blame->repeated_tokens / 2))
		blame->ns =
			(int64_t)((double)prefill_ns * (double)missed / (double)(tokens - cached));
}

void measure_gpu_idle(const struct record *record, struct blame blames[CAUSES])
{
	struct blame *blame = &blames[CAUSE_GPU_IDLE];

	blame->ns = field_ns(record, F_PREFILL_IDLE);
	blame->from_ns = record->context->marks[STARTED];
	blame->until_ns = record->context->marks[PREFILLED];
}
