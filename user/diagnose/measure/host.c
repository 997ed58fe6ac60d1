/* Measures the causes that the host shows: compilers that the server ran, and CPU throttling. */
#include "diagnose/measure/measure.h"
#include "diagnose/waiting.h"

/* A compiler delayed nothing if the engine finished several steps while it ran. */
static bool blocked_the_engine(const struct request_context *context,
			       const struct interval *compiler)
{
	return steps_between(&context->jobs->steps, context->rank,
			     compiler->from_ns - context->shift_ns,
			     compiler->until_ns - context->shift_ns) <= 1 &&
	       compiler->until_ns <= context->marks[SAMPLED];
}

/* The request's time in the steps that enclose that time, or 0 if no step ended after it. */
static int64_t enclosing_steps_ns(const struct request_context *context, int64_t from_ns,
				  int64_t until_ns)
{
	const struct step *before =
		steps_before(&context->jobs->steps, context->rank, from_ns - context->shift_ns);
	const struct step *after = context_step_after(context, until_ns);

	if (!after)
		return 0;
	return context_overlap_ns(context, SUBMITTED, SAMPLED,
				  before ? context_step_end_ns(context, before) : 0,
				  context_step_end_ns(context, after));
}

void measure_compiling(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *blame = &blames[CAUSE_COMPILING];
	int64_t from_ns = INT64_MAX, until_ns = UNKNOWN, ran_ns = 0, longest_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, context->marks[SUBMITTED],
			   context->marks[SAMPLED]) {
		int64_t ns = context_overlap_ns(context, SUBMITTED, SAMPLED, interval->from_ns,
						interval->until_ns);

		if (interval->kind != INTERVAL_COMPILER || !ns ||
		    !blocked_the_engine(context, interval))
			continue;
		ran_ns += ns;
		from_ns = MIN(from_ns, interval->from_ns);
		until_ns = MAX(until_ns, interval->until_ns);
		if (ns > longest_ns) {
			longest_ns = ns;
			blame_set_name(blame, interval->compiler);
		}
	}
	if (!ran_ns)
		return;

	int64_t step_ns = enclosing_steps_ns(context, from_ns, until_ns);

	/* Several compilers can run at once. */
	ran_ns = MIN(ran_ns, context_overlap_ns(context, SUBMITTED, SAMPLED, from_ns, until_ns));
	blame->ns = ran_ns >= step_ns / COMPILER_ONE_IN ? MAX(step_ns, ran_ns) : ran_ns;
	blame->occasion = until_ns;
	/* Where the GPU was traced, leave out the part of the prefill in which the GPU was busy. */
	if (known(record->number[F_PREFILL_IDLE]))
		blame->ns = MIN(blame->ns, field_ns(record, F_ENGINE_WAIT) +
						   field_ns(record, F_PREFILL_IDLE) +
						   field_ns(record, F_FIRST_SAMPLE));
	blame->slow_steps_ns = blame->ns;
}

int64_t cpu_limit_percent_of(const struct interval *throttle)
{
	return (int64_t)MIN(100 * (double)throttle->throttle.quota_ns /
					    (double)throttle->throttle.period_ns +
				    0.5,
			    1e9);
}

void measure_throttling(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *blame = &blames[CAUSE_THROTTLED];
	enum mark last = known(context->marks[WRITTEN]) ? WRITTEN : SAMPLED;
	int64_t wait_ns = context_overlap_ns(context, ARRIVED, last, 0, INT64_MAX);
	double stopped_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, context->marks[ARRIVED],
			   context->marks[last]) {
		if (interval->kind != INTERVAL_THROTTLE)
			continue;
		stopped_ns += interval->throttle.share *
			      (double)context_overlap_ns(context, ARRIVED, last, interval->from_ns,
							 interval->until_ns);
		blame->cpu_limit_percent = cpu_limit_percent_of(interval);
	}
	if (stopped_ns <= 0)
		return;
	stopped_ns = MIN(stopped_ns, (double)wait_ns);
	blame->ns = (int64_t)stopped_ns;
	blame->throttled_share = stopped_ns / (double)wait_ns;
}
