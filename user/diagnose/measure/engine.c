/* Measures the engine's causes that the request's own record shows. */
#include "diagnose/holders.h"
#include "diagnose/measure/measure.h"
#include "diagnose/neighbours.h"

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

void measure_gpu_idle(const struct record *record, struct blame blames[CAUSES])
{
	struct blame *blame = &blames[CAUSE_GPU_IDLE];

	blame->ns = field_ns(record, F_PREFILL_IDLE);
	blame->from_ns = record->context->marks[STARTED];
	blame->until_ns = record->context->marks[PREFILLED];
}
