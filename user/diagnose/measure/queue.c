/* Divides the wait in the engine's queue among its causes, as queue.h explains. */
#include "diagnose/measure/queue.h"

#include "diagnose/holders.h"
#include "diagnose/waiting.h"

/* A few prompts arrive together on any server. This many ahead of a request make a queue. */
#define LEAST_QUEUE 4
/* Longer waits are extrapolated from their last this many jobs, or MOST_STEPS steps. */
#define MOST_JOBS 1024
/* Another rank's load is sampled at this many moments of the wait. */
#define RANK_SAMPLES 4

/* The jobs of one request that were prefilled in the same step count as one prompt. */
static bool has_queue_ahead(const struct request_context *context)
{
	const struct interval *ahead[LEAST_QUEUE];
	size_t count = 0;

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, context->marks[SUBMITTED],
			   context->marks[STARTED]) {
		bool is_new =
			context_is_other_job(context, other) &&
			context_waited_ns(context, other->from_ns, other->until_ns) >= NS_PER_MS;

		for (size_t i = 0; i < count && is_new; i++)
			is_new = ahead[i]->job.group != other->job.group ||
				 other->until_ns - ahead[i]->until_ns >= NS_PER_MS;
		if (is_new)
			ahead[count++] = other;
		if (count == LEAST_QUEUE)
			return true;
	}
	return false;
}

/* Looks for another rank that had no queue, and at most half the batch, all through the wait. */
static bool find_light_rank(const struct request_context *context, struct blame *blame)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t from_ns = context->marks[SUBMITTED] - context->shift_ns,
		wait_ns = context->marks[STARTED] - context->marks[SUBMITTED];

	for (int64_t rank = 0, seen = 0; seen < steps->rank_count && steps->rank_count > 1;
	     rank++) {
		bool is_light = steps->ranks[rank] && rank != context->rank;
		int64_t running = 0;

		seen += !!steps->ranks[rank];
		for (int sample = 1; is_light && sample <= RANK_SAMPLES; sample++) {
			const struct step *step = steps_before(
				steps, rank, from_ns + wait_ns / RANK_SAMPLES * sample);

			running = MAX(running, step ? step->running : 0);
			is_light = step && !step->waiting && running <= blame->running / 2;
		}
		if (is_light) {
			blame->other_rank = rank;
			blame->other_rank_running = running;
			return true;
		}
	}
	return false;
}

static int64_t count_preemptions(const struct request_context *context)
{
	/*
	 * A preemption is reported with the preempted job's next token. That token comes before the
	 * first tokens of the jobs that queued behind it.
	 */
	int64_t from_ns = context->marks[SUBMITTED],
		until_ns = MAX(context->job->first.seen_ns, context->marks[SAMPLED]), count = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, from_ns, until_ns)
		count += interval->kind == INTERVAL_PREEMPTION && interval->until_ns <= until_ns &&
			 (interval->place == context->rank || !known(interval->place));
	return count;
}

/* The context with its wait cut down to the last MOST_STEPS steps and MOST_JOBS jobs. */
static struct request_context end_of_wait(const struct request_context *whole)
{
	const struct interval_log *job_intervals = &whole->jobs->job_intervals;
	const struct interval *job = interval_log_at(
		job_intervals,
		interval_log_first_from(job_intervals, whole->marks[STARTED]) - MOST_JOBS);
	int64_t from_ns = MAX(job ? job->key_ns : UNKNOWN, examined_from_ns(whole));
	struct request_context context = *whole;

	if (from_ns > context.marks[SUBMITTED] && from_ns < context.marks[STARTED] &&
	    from_ns > context.deferred_until_ns) {
		context.marks[SUBMITTED] = from_ns;
		context.deferred_from_ns = context.deferred_until_ns = UNKNOWN;
	}
	return context;
}

static bool batch_had_no_room(const struct request_context *context, const struct queue_steps *seen,
			      enum binding binding)
{
	const struct steps *steps = &context->jobs->steps;

	if (steps->has_gaps || !steps->rank_count)
		return binding || has_queue_ahead(context);
	return binding &&
	       (binding == BINDING_KV_CACHE || waited_for_room(context, seen->decode_steps) ||
		has_queue_ahead(context));
}

/* For a request that waited while nothing ran. Any other keeps an unknown count of blockers. */
static void describe_pinned_blocks(const struct record *record, struct blame *blame)
{
	const struct request_context *context = record->context;
	const struct step *step = steps_before(&context->jobs->steps, context->rank,
					       context->marks[SUBMITTED] - context->shift_ns);

	if (!waited_for_pinned_blocks(context))
		return;

	struct buffer holders = pinned_block_holders(context);

	if (step && known(step->kv_usage_ppm))
		blame->kv_cache_percent = MAX(blame->kv_cache_percent, step->kv_usage_ppm / 10000);
	blame->blockers = (int64_t)ITEM_COUNT(struct interval, &holders);
	FOR_EACH_ITEM (const struct interval, job, &holders) {
		if (job->job.tokens <= blame->blocker_tokens)
			continue;
		blame->blocker_tokens = job->job.tokens;
		blame_set_blocker(blame, record, job);
	}
	buffer_free(&holders);
}

static int64_t queue_wait_ns(const struct request_context *context)
{
	return context_waited_ns(context, context->marks[SUBMITTED], context->marks[STARTED]);
}

/* Gives the rest of the wait, and any time preempted, to whatever limited the batch. */
static void blame_the_limit(const struct request_context *context, const struct queue_steps *seen,
			    int64_t rest_ns, struct blame blames[CAUSES])
{
	int64_t wait_ns = queue_wait_ns(context);
	struct blame limit = blames[CAUSE_SATURATED];

	if (limit.binding == BINDING_ADAPTERS)
		limit.binding = binding_of_queue(context);
	limit.ns = (batch_had_no_room(context, seen, limit.binding) ? MAX(rest_ns, 0) : 0) +
		   context->job->start.preempted_ns;
	limit.rank = context->jobs->steps.rank_count > 1 ? context->rank : UNKNOWN;
	limit.running = seen->running;
	limit.waiting = seen->waiting;
	limit.kv_cache_percent = known(seen->kv_usage_ppm) ? seen->kv_usage_ppm / 10000 : UNKNOWN;
	limit.preemptions = count_preemptions(context) ?: UNKNOWN;
	if (find_light_rank(context, &limit))
		limit.cause = CAUSE_RANK;
	else if (limit.binding == BINDING_KV_CACHE || limit.preemptions > 0 ||
		 seen->short_of_kv_ns > wait_ns / 2)
		limit.cause = CAUSE_KV_CACHE;
	blames[limit.cause] = limit;
}

void measure_queue(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *long_prompts = &blames[CAUSE_LONG_PROMPTS],
		     *abandoned = &blames[CAUSE_ABANDONED];
	const struct request_context examined = end_of_wait(context);
	int64_t whole_ns = queue_wait_ns(context), examined_ns = queue_wait_ns(&examined);
	int64_t behind_long_ns = measure_long_prompts(&examined, record, long_prompts);
	struct queue_steps seen = examine_queue_steps(&examined);

	if (long_prompts->binding == BINDING_KV_CACHE) {
		long_prompts->ns -= behind_long_ns;
		behind_long_ns = 0;
	}
	if (context->jobs->abandoned_until_ns > examined.marks[SUBMITTED] && examined_ns > 0) {
		measure_abandoned(&examined, &seen, abandoned);
		abandoned->ns =
			(int64_t)((double)abandoned->ns * (double)whole_ns / (double)examined_ns);
	}
	/* A long prompt whose client has left counts as abandoned work. */
	long_prompts->ns -= abandoned->ns;
	blame_the_limit(&examined, &seen, whole_ns - behind_long_ns - abandoned->ns, blames);
	if (blames[CAUSE_KV_CACHE].ns > 0)
		describe_pinned_blocks(record, &blames[CAUSE_KV_CACHE]);
}
