/* Looks through the steps of a job's wait for signs that the scheduler skipped the job. */
#include "timeline/split/deferral.h"

#include <stdlib.h>

/* The most time from a job's submission until the scheduler sees it, or between two steps. */
#define HAND_OVER_NS (2 * NS_PER_MS)
#define MIN_DEFERRED_NS (5 * NS_PER_MS)
#define MAX_UNSURE_STEPS 8
#define LEAST_SKIPS 2

const char *const deferral_names[DEFERRALS] = { NULL, "remote_kv", "grammar", "lora", "batching" };

/* skips holds the times at which the job was skipped. */
static void add_skip(struct buffer *skips, int64_t time_ns)
{
	buffer_append(skips, &time_ns, sizeof(time_ns));
}

/*
 * Adds a skip for each later job that started first. Returns the last start of a job that was ahead
 * in the queue and could not itself be deferred.
 */
static int64_t find_overtakers(const struct request_context *context, struct buffer *skips)
{
	int64_t submitted_ns = context->marks[SUBMITTED], started_ns = context->marks[STARTED];
	int64_t ahead_ns = submitted_ns;

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, submitted_ns, started_ns) {
		if (!context_is_other_job(context, other) || other->job.start_is_guess ||
		    other->from_ns > started_ns + HAND_OVER_NS)
			continue;
		if (other->job.submitted_ns <= submitted_ns + HAND_OVER_NS &&
		    !other->job.is_deferrable)
			ahead_ns = MAX(ahead_ns, other->from_ns);
		else if (other->job.submitted_ns > submitted_ns + HAND_OVER_NS &&
			 other->from_ns < started_ns - HAND_OVER_NS)
			add_skip(skips, other->from_ns);
	}
	return ahead_ns;
}

/* The job was in the queue at this step, but no job was left waiting for room. */
static bool skipped_all_waiting(const struct request_context *context, const struct step *step)
{
	int64_t queued_ns = job_mark_ns(context->job, MARK_QUEUED);
	int64_t deferred = step_detail(step->details.counts[STEP_DEFERRED]);

	return known(queued_ns) && queued_ns < step->stamp_ns && known(step->waiting) &&
	       step->waiting <= MAX(deferred, 0) && (deferred > 0 || context->job->deferral) &&
	       step->running < (limit_or(&context->jobs->steps.limits, LIMIT_SEQUENCES, INT32_MAX));
}

/* Whether the scheduler had room for the job between these steps. Either may be NULL. */
static bool was_skipped(const struct request_context *context, const struct step *before,
			const struct step *next, int64_t decided_ns)
{
	bool is_in_wait = next && context_step_end_ns(context, next) <= decided_ns + NS_PER_US;

	if (before && skipped_all_waiting(context, before))
		return true;
	if (!context->job->deferral)
		return false;
	/* An idle engine has an adapter slot free, and may be short of blocks. */
	if (!before || !before->running)
		return context->job->deferral != DEFERRAL_LORA &&
		       (!is_in_wait || !(next->running || next->outputs));
	return is_in_wait && before->kv_usage_ppm < TIGHT_KV_PPM &&
	       steps_had_room(&context->jobs->steps, context->rank, next, before);
}

static void find_steps_with_room(const struct request_context *context, int64_t from_ns,
				 int64_t decided_ns, struct buffer *skips)
{
	const struct steps *steps = &context->jobs->steps;
	const struct step *before =
		steps_before(steps, context->rank, from_ns - context->shift_ns + NS_PER_US);

	if ((!before || !before->running) && from_ns < decided_ns - HAND_OVER_NS &&
	    was_skipped(context, before, context_step_after(context, from_ns), decided_ns))
		add_skip(skips, from_ns);
	FOR_EACH_STEP (step, context, from_ns, decided_ns - HAND_OVER_NS)
		if (was_skipped(context, step, steps_next(steps, context->rank, step), decided_ns))
			add_skip(skips, context_step_end_ns(context, step));
}

/*
 * When the deferral began. Steps in which other jobs come and go do not show room for sure, so a
 * few of them just before the first skip are counted in.
 */
static int64_t begin_ns(const struct request_context *context, int64_t ahead_ns,
			int64_t first_skip_ns)
{
	const struct steps *steps = &context->jobs->steps;

	for (int i = 0; i < MAX_UNSURE_STEPS; i++) {
		const struct step *step =
			steps_before(steps, context->rank, first_skip_ns - context->shift_ns);

		if (!step || context_step_end_ns(context, step) < ahead_ns ||
		    step->kv_usage_ppm >= TIGHT_KV_PPM ||
		    step->running >= steps_capacity(steps, context->rank))
			break;
		first_skip_ns = context_step_end_ns(context, step);
	}
	return MAX(first_skip_ns, context->marks[SUBMITTED]);
}

/* When the deferral ended: when the scheduler next considered the job after its last skip. */
static int64_t end_ns(const struct request_context *context, int64_t last_skip_ns,
		      int64_t decided_ns)
{
	const struct steps *steps = &context->jobs->steps;

	int64_t last_skip = last_skip_ns - context->shift_ns,
		decided = decided_ns - context->shift_ns;

	/* Many steps followed the last skip, so something else kept the job waiting then. */
	if (steps_between(steps, context->rank, last_skip, decided) > MAX_UNSURE_STEPS)
		return context_step_end_ns(context, steps_after(steps, context->rank, last_skip));
	if (context->deferral != DEFERRAL_REMOTE_KV)
		return decided_ns;

	/*
	 * A worker sees that the KV cache has arrived when it launches a step, and reports that
	 * with the step's output. So the cache was there a step or two before the decision.
	 */
	const struct step *step = steps_before(steps, context->rank, decided + HAND_OVER_NS);

	for (int depth = steps_are_sync(steps) ? 1 : 2; step && step->outputs && depth--;) {
		step = steps_before(steps, context->rank, step->stamp_ns);
		if (step && step->running)
			decided_ns = context_step_end_ns(context, step);
	}
	return decided_ns;
}

static int earlier_first(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

/* Takes the longest run of skips that have few steps between them as the deferral. */
static void take_longest_run(struct request_context *context, struct buffer *skips,
			     int64_t ahead_ns, int64_t decided_ns)
{
	int64_t *times_ns = (int64_t *)skips->data, longest_ns = MIN_DEFERRED_NS;
	size_t count = ITEM_COUNT(int64_t, skips);

	qsort(times_ns, count, sizeof(*times_ns), earlier_first);
	for (size_t first = 0, last = 0; last < count; last++) {
		if (last + 1 < count &&
		    steps_between(&context->jobs->steps, context->rank,
				  times_ns[last] - context->shift_ns,
				  times_ns[last + 1] - context->shift_ns) <= MAX_UNSURE_STEPS)
			continue;

		int64_t from_ns = begin_ns(context, ahead_ns, times_ns[first]),
			until_ns = MIN(end_ns(context, times_ns[last], decided_ns), decided_ns);

		if (until_ns - from_ns >= longest_ns) {
			longest_ns = until_ns - from_ns;
			context->deferred_from_ns = from_ns;
			context->deferred_until_ns = until_ns;
		}
		first = last + 1;
	}
}

/* A job that has a slot must wait for the prompts ahead of it, but not for decodes. */
static void find_wait_in_slot(struct request_context *context)
{
	const struct steps *steps = work_steps(context->jobs);
	int64_t rank = work_rank(context->jobs, context->rank), shift_ns = context->shift_ns;
	int64_t got_slot_ns =
		MAX(context->job->got_slot_stamp_ns + shift_ns, context->marks[SUBMITTED]);
	int64_t from_ns = got_slot_ns, started_ns = context->marks[STARTED];
	const struct step *last = steps_before(steps, rank, started_ns - shift_ns);

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, got_slot_ns, started_ns)
		if (last && context_is_other_job(context, other) &&
		    other->from_ns < last->stamp_ns + shift_ns)
			from_ns = MAX(from_ns, other->until_ns);
	if (steps_between(steps, rank, from_ns - shift_ns, started_ns - shift_ns) < LEAST_SKIPS)
		return;
	context->deferral = DEFERRAL_BATCHING;
	context->deferred_from_ns = from_ns;
	context->deferred_until_ns = started_ns;
}

void context_find_deferral(struct request_context *context)
{
	if (context_is_remembered(context) && known(context->job->got_slot_stamp_ns))
		find_wait_in_slot(context);
	if (!context_has_engine(context) ||
	    !(context->job->deferral || context->jobs->steps.has_deferred))
		return;
	/* A job that asked for nothing is skipped only if a KV connector is looking its prompt up.
	 */
	context->deferral = context->job->deferral ?: DEFERRAL_REMOTE_KV;

	int64_t requested_ns = job_mark_ns(context->job, MARK_KV_REQUESTED);
	int64_t received_ns = job_mark_ns(context->job, MARK_KV_RECEIVED);

	if (known(requested_ns) && received_ns >= requested_ns) {
		context->deferred_from_ns = requested_ns + context->shift_ns;
		context->deferred_until_ns = received_ns + context->shift_ns;
		return;
	}
	if (!context_is_remembered(context))
		return;

	struct buffer skips = {};
	int64_t scheduled_ns = job_mark_ns(context->job, MARK_SCHEDULED);
	int64_t decided_ns = MIN(known(scheduled_ns) ? scheduled_ns + context->shift_ns : INT64_MAX,
				 context->marks[STARTED]);
	int64_t ahead_ns = context->job->deferral ? find_overtakers(context, &skips) :
						    context->marks[SUBMITTED];

	find_steps_with_room(context, ahead_ns, decided_ns, &skips);
	if (skips.size)
		take_longest_run(context, &skips, ahead_ns, decided_ns);
	buffer_free(&skips);
}
