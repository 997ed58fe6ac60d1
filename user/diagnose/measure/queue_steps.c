/* Examines the load of the steps that a request waited through. */
#include "diagnose/measure/queue.h"
#include "diagnose/waiting.h"

/* The cache is nearly full, or it is tight and jobs are left waiting though the batch has room. */
static bool is_short_of_kv(const struct request_context *context, const struct step *step,
			   const struct step *before)
{
	return step->kv_usage_ppm >= FULL_KV_PPM ||
	       (step->kv_usage_ppm >= TIGHT_KV_PPM &&
		step->waiting > MAX(step->details.counts[STEP_DEFERRED], 0) &&
		steps_had_room(&context->jobs->steps, context->rank, step, before));
}

struct queue_steps examine_queue_steps(const struct request_context *context)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t rank = context->rank, from_ns = context->marks[SUBMITTED];
	const struct step *before = steps_before(steps, rank, from_ns - context->shift_ns);
	struct queue_steps seen = { .running = UNKNOWN,
				    .waiting = UNKNOWN,
				    .kv_usage_ppm = UNKNOWN };

	FOR_EACH_STEP (step, context, context->marks[SUBMITTED], context->marks[STARTED]) {
		int64_t end_ns = context_step_end_ns(context, step),
			waited_ns = context_waited_ns(context, from_ns, end_ns);
		int64_t batch = MAX(context_running(context, step), step->outputs ?: UNKNOWN);

		if (is_short_of_kv(context, step, before))
			seen.short_of_kv_ns += waited_ns;
		seen.decode_steps += waited_ns && batch > 0 && !step->has_prefill &&
				     (step->outputs || known(step->members));
		seen.running_ns += (double)MAX(batch, 0) * (double)waited_ns;
		seen.running = MAX(seen.running, batch);
		seen.waiting = MAX(seen.waiting, step->waiting);
		seen.kv_usage_ppm = MAX(seen.kv_usage_ppm, step->kv_usage_ppm);
		from_ns = end_ns;
		before = step;
	}
	return seen;
}
