/* Measures the engine's causes that the request's own record shows. */
#include "diagnose/holders.h"
#include "diagnose/measure/measure.h"
#include "diagnose/neighbours.h"
#include "diagnose/pace.h"

#define LEAST_CHUNKS 4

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

	struct buffer holders = deferral_holders(context);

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

/*
 * Each step has a floor, however few its tokens. A large step hides some of that floor, so it
 * counts as lost only if it was most of each step's time.
 */
void measure_small_chunks(const struct record *record, struct blame blames[CAUSES])
{
	const struct job *job = record->context->job;
	const struct steps *steps = &record->context->jobs->steps;
	struct blame *blame = &blames[CAUSE_SMALL_CHUNKS];

	if (!job->outputs || job->preemptions || !known(job->prompt_tokens) || steps->has_gaps ||
	    steps->scheduling == SCHEDULING_DEEP || !record->pace->cost.term_count)
		return;

	int64_t chunks = steps_between(steps, job->rank, job->start.stamp_ns,
				       steps_stamp_of(steps, job->rank, job->first.stamp_ns));
	int64_t floor_ns = (int64_t)cost_floor_ns(&record->pace->cost),
		prefill_ns = field_ns(record, F_PREFILL);

	if (chunks < LEAST_CHUNKS || chunks * floor_ns < prefill_ns / 2)
		return;
	blame->ns = (chunks - 1) * MIN(floor_ns, prefill_ns / chunks);
	blame->prefill_steps = chunks;
	blame->prompt_tokens = job->prompt_tokens - MAX(job->cached_tokens, 0);
}
