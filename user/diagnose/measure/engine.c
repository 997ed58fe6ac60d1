/* Measures the engine's causes that the request's own record shows. */
#include "diagnose/holders.h"
#include "diagnose/measure/measure.h"
#include "diagnose/neighbours.h"

/* A body with more bytes than this for each prompt token is mostly not prompt. */
#define MOST_BYTES_PER_TOKEN 12
#define LEAST_MISSED_TOKENS 256

void measure_deferred(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *blame = &blames[CAUSE_DEFERRED];
	int64_t from_ns = context->deferred_from_ns, until_ns = context->deferred_until_ns,
		most_ns = 0;

	if (!known(from_ns))
		return;
	blame->ns = context_overlap_ns(context, SUBMITTED, STARTED, from_ns, until_ns);
	blame_set_name(blame, deferral_names[context->deferral]);

	struct buffer holders = adapter_holders(context);

	FOR_EACH_ITEM (const struct interval, job, &holders) {
		int64_t ns = overlap_ns(from_ns, until_ns, job->from_ns, job->job.ended_ns);

		if (ns > most_ns)
			blame_set_blocker(blame, record, job);
		most_ns = MAX(most_ns, ns);
	}

	struct buffer requests = neighbours_of(context, &holders);

	blame->blockers = (int64_t)ITEM_COUNT(struct neighbour, &requests) ?: UNKNOWN;
	buffer_free(&requests);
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
