/* The questions of waiting.h that need more than a few lines. */
#include "diagnose/waiting.h"

#include "timeline/history/job_intervals.h"
#include "timeline/split/deferral.h"

/* Any request waits a moment for an idle engine. */
#define LEAST_PINNED_NS (20 * NS_PER_MS)

int64_t examined_from_ns(const struct request_context *context)
{
	int64_t back_ns = steps_back_ns(&context->jobs->steps, context->rank,
					context->marks[STARTED] - context->shift_ns, MOST_STEPS);

	return MAX(context->marks[SUBMITTED],
		   known(back_ns) ? back_ns + context->shift_ns : UNKNOWN);
}

static bool is_idle_for_blocks(const struct step *step)
{
	return step && !step->running &&
	       (step->kv_usage_ppm >= FULL_KV_PPM ||
		(step->kv_usage_ppm >= LEAST_BINDING_KV_PPM &&
		 step->waiting > MAX(step->details.counts[STEP_DEFERRED], 0)));
}

bool waited_for_pinned_blocks(const struct request_context *context)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t until_ns = context->marks[STARTED], idle_ns = 0;
	const struct step *step =
		steps_before(steps, context->rank, until_ns - context->shift_ns - NS_PER_US);

	for (int count = 0; step && until_ns > context->marks[SUBMITTED]; count++) {
		int64_t from_ns = count < MOST_STEPS ? context_step_end_ns(context, step) : 0;

		if (is_idle_for_blocks(step))
			idle_ns += context_waited_ns(context, from_ns, until_ns);
		until_ns = from_ns;
		step = steps_before(steps, context->rank, step->stamp_ns);
	}
	return idle_ns > MAX(context_waited_ns(context, 0, INT64_MAX) / 2, LEAST_PINNED_NS);
}

static bool older_job_had_no_token(const struct request_context *context, int64_t time_ns)
{
	const struct job *oldest = job_interval_oldest_without_token(context->jobs);

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, time_ns, time_ns)
		if (other->job.submitted_ns < context->job->submitted_ns &&
		    other->until_ns > time_ns)
			return true;
	return oldest && oldest->submitted_ns < context->job->submitted_ns;
}

/* A job that gave up may have been in prefill, from the time that the job ahead of it left that. */
static int64_t surely_waiting_until_ns(const struct request_context *context, int64_t end_ns)
{
	const struct interval_log *jobs = &context->jobs->job_intervals;
	const struct step *last =
		steps_before(&context->jobs->steps, context->rank, end_ns - context->shift_ns);
	int64_t scheduled_ns = job_mark_ns(context->job, MARK_SCHEDULED);
	const struct interval *ahead =
		interval_log_at(jobs, interval_log_first_from(jobs, end_ns) - 1);

	if (known(scheduled_ns))
		return scheduled_ns + context->shift_ns;
	if (!last || (known(last->waiting) && last->running <= last->outputs) ||
	    older_job_had_no_token(context, end_ns))
		return end_ns;
	return ahead ? ahead->until_ns : UNKNOWN;
}

struct request_context context_until_giving_up(const struct record *record)
{
	struct request_context context = *record->context;
	int64_t *marks = context.marks;

	if (!known(record->number[F_WAITED]) || known(marks[SAMPLED]) ||
	    context.jobs->steps.rank_count > 1 || (context.job && context.job->outputs))
		return context;

	int64_t end_ns = record->start_ns + record->number[F_WAITED] * NS_PER_US;

	/* A request that was refused, or never read, did not wait for the engine. */
	if (!context.job && context.shows_submissions && record->outcome != OUTCOME_ERROR)
		marks[SUBMITTED] = marks[READ];
	if (!known(marks[SUBMITTED]) || marks[SUBMITTED] >= end_ns)
		return context;
	context.rank = steps_only_rank(&context.jobs->steps);
	context.shift_ns = -context.jobs->steps.clock_offset_ns;
	marks[STARTED] = marks[SAMPLED] = end_ns;
	if (context.job)
		marks[STARTED] = MAX(MIN(surely_waiting_until_ns(&context, end_ns), end_ns),
				     marks[SUBMITTED]);
	context_find_deferral(&context);
	return context;
}
