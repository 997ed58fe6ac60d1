/* Examines the steps that a request waited through: their load, and whether the engine stalled. */
#include "diagnose/measure/queue.h"
#include "diagnose/waiting.h"
#include "timeline/history/job_intervals.h"

/* A stalled step takes this long, and this many times as long as the step before. */
#define LEAST_STALL_NS (100 * NS_PER_MS)
#define STALL_TIMES 5

/* Looks at every rank, because the ranks of an MoE model step together. */
static bool others_prefilled(const struct request_context *context, int64_t from_ns,
			     int64_t until_ns)
{
	const struct job *silent = job_interval_oldest_without_token(context->jobs);

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, from_ns, until_ns)
		if (overlap_ns(other->from_ns, other->until_ns, from_ns, until_ns) >
		    (until_ns - from_ns) / 10)
			return true;
	return silent && silent->submitted_ns < from_ns;
}

/* A stall is a step that took far longer than the step before, though it ran no new job. */
static bool is_stall(const struct request_context *context, const struct step *step,
		     const struct step *before)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t length_ns = step->stamp_ns - before->stamp_ns;

	if (length_ns < LEAST_STALL_NS || !known(step->waiting) || !step->outputs ||
	    step->outputs > before->running ||
	    (steps_are_sync(steps) ? step->running > step->outputs :
				     before->running > before->outputs))
		return false;

	const struct step *earlier = steps_before(steps, context->rank, before->stamp_ns);

	return earlier && length_ns >= STALL_TIMES * (before->stamp_ns - earlier->stamp_ns) &&
	       !others_prefilled(context, context_step_end_ns(context, before),
				 context_step_end_ns(context, step));
}

/* The cache is nearly full, or it is tight and jobs are left waiting though the batch has room. */
static bool is_short_of_kv(const struct request_context *context, const struct step *step,
			   const struct step *before)
{
	return step->kv_usage_ppm >= FULL_KV_PPM ||
	       (step->kv_usage_ppm >= TIGHT_KV_PPM &&
		step->waiting > MAX(step->details.counts[STEP_DEFERRED], 0) &&
		steps_had_room(&context->jobs->steps, context->rank, step, before));
}

struct queue_steps examine_queue_steps(const struct request_context *context, struct blame *stall)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t rank = context->rank, from_ns = context->marks[SUBMITTED];
	const struct step *before = steps_before(steps, rank, from_ns - context->shift_ns);
	const struct step *own = context_step_after(context, context->marks[STARTED]);
	struct queue_steps seen = { .running = UNKNOWN,
				    .waiting = UNKNOWN,
				    .kv_usage_ppm = UNKNOWN };

	FOR_EACH_STEP (step, context, context->marks[SUBMITTED], context->marks[STARTED]) {
		int64_t end_ns = context_step_end_ns(context, step),
			waited_ns = context_waited_ns(context, from_ns, end_ns);
		int64_t batch = MAX(context_running(context, step), step->outputs ?: UNKNOWN);

		if (before && is_stall(context, step, before)) {
			stall->ns += waited_ns;
			stall->occasion = end_ns;
			stall->running = before->running;
		} else if (is_short_of_kv(context, step, before)) {
			seen.short_of_kv_ns += waited_ns;
		}
		seen.decode_steps += waited_ns && batch > 0 && !step->has_prefill &&
				     (step->outputs || known(step->members));
		seen.running_ns += (double)MAX(batch, 0) * (double)waited_ns;
		seen.running = MAX(seen.running, batch);
		seen.waiting = MAX(seen.waiting, step->waiting);
		seen.kv_usage_ppm = MAX(seen.kv_usage_ppm, step->kv_usage_ppm);
		from_ns = end_ns;
		before = step;
	}
	/* The engine had nothing else to do, and still did not start the request. */
	if (!known(seen.running) && own && known(own->waiting) && (!before || !before->running) &&
	    !others_prefilled(context, from_ns, context->marks[STARTED])) {
		stall->ns = context_waited_ns(context, from_ns, context->marks[STARTED]);
		stall->occasion = context->marks[STARTED];
		stall->running = 0;
	}
	return seen;
}
