/* The causes of a wait for the engine, and of a prefill that others made long. */
#include "diagnose/rivals.h"
#include "timeline/history/job_intervals.h"
#include "diagnose/queue.h"

#define LONG_PROMPT_TOKENS 1000
#define LONG_PROMPT_TIMES 4 /* those of the request that it holds up */
/* Behind more than this many, it is their number and not their length. */
#define FEW_LONG_PROMPTS 4

#define FULL_KV_PPM 900000
/* Any server has a few prompts collide. This many ahead of a request make a queue. */
#define LEAST_QUEUE 4
/* From the end of a job to the start of the one that takes its place. */
#define SUCCESSION_NS (100 * NS_PER_MS)
/* The end of a longer wait stands for all of it. */
#define MOST_STEPS 512
#define MOST_JOBS 1024

#define LEAST_STALL_NS (100 * NS_PER_MS)
#define STALL_TIMES 5 /* the step before */
#define RANK_LOOKS 4

/* What the steps in its wait were like. */
struct wait {
	int64_t decode_steps, short_of_kv_ns;
	int64_t running, waiting, kv_usage_ppm; /* the most */
	double running_ns;			/* summed over jobs */
};

bool context_silent_sharer(const struct request_context *context, struct interval *sharer)
{
	const struct job *other = job_interval_oldest_silent(context->jobs);
	const struct step *step =
		context_step_after(context, context->marks[SAMPLED] - 2 * NS_PER_US);

	if (!other || other->group == context->job->group ||
	    other->submitted_ns >= job_mark_ns(context->job, MARK_SCHEDULED) + context->shift_ns)
		return false;
	*sharer = job_interval_of(other, context->marks[STARTED], context->marks[SAMPLED]);
	sharer->place = context->rank;
	/* Some engines say at once when they start a job. */
	if (known(job_mark_ns(other, MARK_SCHEDULED)))
		return true;
	return step && known(step->waiting) &&
	       (other->submitted_ns < context->job->submitted_ns || !step->waiting ||
		step->running > step->outputs);
}

static void gather_long_prompt(struct buffer *jobs, const struct request_context *context,
			       const struct interval *other, int64_t own_tokens)
{
	if (context_has_rival(context, other) &&
	    other->job.tokens >= MAX(LONG_PROMPT_TOKENS, LONG_PROMPT_TIMES * own_tokens))
		buffer_append(jobs, other, sizeof(*other));
}

static void add_long_prompt(const struct rival *rival, struct blame *blame, int64_t *shared_ns)
{
	int64_t tokens = rival->prefilling.tokens, waited_ns = rival->prefilling.in_wait_ns;
	double share = (double)tokens / MAX((double)tokens + (double)blame->prompt_tokens, 1);
	int64_t beside_ns = (int64_t)(share * (double)rival->prefilling.in_prefill_ns);

	if (waited_ns + beside_ns < NS_PER_MS)
		return;
	blame->ns += waited_ns;
	*shared_ns += beside_ns;
	blame->blockers++;
	if (tokens > blame->blocker_tokens) {
		blame->blocker_tokens = tokens;
		blame->episode = rival->group;
	}
}

/* Returns the part of it that lay in the wait. */
static int64_t blame_long_prompts(const struct request_context *context,
				  const struct record *record, struct blame *blame)
{
	const int64_t *number = record->number;
	int64_t shared_ns = 0;
	struct buffer jobs = {};
	struct interval sharer;

	if (!known(number[F_PROMPT_TOKENS]))
		return 0;
	blame->prompt_tokens = number[F_PROMPT_TOKENS] - MAX(number[F_CACHED_TOKENS], 0);
	blame->blockers = 0;
	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, context->marks[SUBMITTED],
			   context->marks[SAMPLED])
		gather_long_prompt(&jobs, context, other, blame->prompt_tokens);
	if (context_silent_sharer(context, &sharer))
		gather_long_prompt(&jobs, context, &sharer, blame->prompt_tokens);

	struct buffer rivals = rivals_of(context, &jobs);

	FOR_EACH_ITEM (const struct rival, rival, &rivals)
		add_long_prompt(rival, blame, &shared_ns);
	buffer_free(&rivals);

	int64_t waited_ns = blame->blockers > FEW_LONG_PROMPTS ?
				    0 :
				    MIN(blame->ns, number[F_ENGINE_WAIT] * NS_PER_US);

	blame->ns = waited_ns +
		    MIN(shared_ns,
			number[known(number[F_PREFILL_OTHERS]) ? F_PREFILL_OTHERS : F_PREFILL] *
				NS_PER_US);
	return waited_ns;
}

/* On any rank, since those of an MoE model step together. */
static bool others_prefilled(const struct request_context *context, int64_t from_ns,
			     int64_t until_ns)
{
	const struct job *silent = job_interval_oldest_silent(context->jobs);

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, from_ns, until_ns)
		if (overlap_ns(other->from_ns, other->until_ns, from_ns, until_ns) >
		    (until_ns - from_ns) / 10)
			return true;
	return silent && silent->submitted_ns < from_ns;
}

/* A step that took far longer than the one before it, and held no job that that one lacked. */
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

static struct wait walk_steps(const struct request_context *context, struct blame *stall)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t rank = context->rank, from_ns = context->marks[SUBMITTED];
	const struct step *before = steps_before(steps, rank, from_ns - context->shift_ns);
	const struct step *own = context_step_after(context, context->marks[STARTED]);
	struct wait wait = { .running = UNKNOWN, .waiting = UNKNOWN, .kv_usage_ppm = UNKNOWN };

	FOR_EACH_STEP (step, context, context->marks[SUBMITTED], context->marks[STARTED]) {
		int64_t end_ns = context_step_end_ns(context, step),
			waited_ns = context_waited_ns(context, from_ns, end_ns);
		int64_t batch = MAX(MAX(step->running, step->outputs), step->members);

		if (before && is_stall(context, step, before)) {
			stall->ns += waited_ns;
			stall->episode = end_ns;
			stall->running = before->running;
		} else if (step->kv_usage_ppm >= FULL_KV_PPM ||
			   (step->kv_usage_ppm >= TIGHT_KV_PPM &&
			    step->waiting > MAX(step->details.counts[STEP_DEFERRED], 0) &&
			    steps_had_room(steps, rank, step, before))) {
			wait.short_of_kv_ns += waited_ns;
		}
		wait.decode_steps += waited_ns && batch && !step->has_prefill &&
				     (step->outputs || known(step->members));
		wait.running_ns += (double)batch * (double)waited_ns;
		wait.running = MAX(wait.running, batch);
		wait.waiting = MAX(wait.waiting, step->waiting);
		wait.kv_usage_ppm = MAX(wait.kv_usage_ppm, step->kv_usage_ppm);
		from_ns = end_ns;
		before = step;
	}
	/* It had nothing to do, and still did not start. */
	if (!known(wait.running) && own && known(own->waiting) && (!before || !before->running) &&
	    !others_prefilled(context, from_ns, context->marks[STARTED])) {
		stall->ns = context_waited_ns(context, from_ns, context->marks[STARTED]);
		stall->episode = context->marks[STARTED];
		stall->running = 0;
	}
	return wait;
}

static void blame_abandoned(const struct request_context *context, const struct wait *wait,
			    struct blame *abandoned)
{
	int64_t from_ns = context->marks[SUBMITTED], until_ns = context->marks[STARTED];
	double all_ns = 0, wasted_ns = 0, prefill_ns = 0;
	struct buffer jobs = {};

	FOR_EACH_RUNNING (other, &context->jobs->job_intervals, from_ns, until_ns) {
		if (!context_has_rival(context, other))
			continue;
		all_ns += (double)context_waited_ns(context, other->from_ns, other->job.ended_ns);
		if (!known(other->job.left_ns))
			continue;

		int64_t since_ns = MAX(other->from_ns, other->job.left_ns);
		int64_t ns = context_waited_ns(context, since_ns, other->job.ended_ns);

		if (ns > 0)
			buffer_append(&jobs, other, sizeof(*other));
		wasted_ns += (double)ns;
		prefill_ns += (double)context_waited_ns(context, since_ns, other->until_ns);
	}

	struct buffer rivals = rivals_of(context, &jobs);

	abandoned->blockers = (int64_t)ITEM_COUNT(struct rival, &rivals);
	buffer_free(&rivals);

	/* A decoding job costs its share of the batch, and a prompt all of its time. */
	double length_ns = (double)context_waited_ns(context, from_ns, until_ns);

	if (wasted_ns > 0)
		abandoned->ns = (int64_t)MIN(
			MAX(length_ns * wasted_ns / MAX(all_ns, wait->running_ns), prefill_ns),
			length_ns);
}

/* The jobs of one request that were prefilled in the same step count as one prompt. */
static bool has_queue_ahead(const struct request_context *context)
{
	const struct interval *ahead[LEAST_QUEUE];
	size_t count = 0;

	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, context->marks[SUBMITTED],
			   context->marks[STARTED]) {
		bool is_new =
			context_has_rival(context, other) &&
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

/* Where steps are not seen: it started as another ended, which had decoded for most of its wait. */
static bool took_a_place(const struct request_context *context, int64_t length_ns)
{
	int64_t started_ns = context->marks[STARTED];

	FOR_EACH_RUNNING (other, &context->jobs->job_intervals, started_ns - SUCCESSION_NS,
			  started_ns)
		if (context_has_rival(context, other) &&
		    other->job.ended_ns > started_ns - SUCCESSION_NS &&
		    other->job.ended_ns < context->marks[SAMPLED] - NS_PER_MS &&
		    context_waited_ns(context, other->until_ns, other->job.ended_ns) >
			    MIN(length_ns / 2, SUCCESSION_NS))
			return true;
	return false;
}

/* Another rank that had no queue, and at most half the batch, all through its wait. */
static bool find_light_rank(const struct request_context *context, struct blame *blame)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t from_ns = context->marks[SUBMITTED] - context->shift_ns,
		length_ns = context->marks[STARTED] - context->marks[SUBMITTED];

	for (int64_t rank = 0, seen = 0; seen < steps->rank_count && steps->rank_count > 1;
	     rank++) {
		bool is_light = steps->ranks[rank] && rank != context->rank;
		int64_t running = 0;

		seen += !!steps->ranks[rank];
		for (int look = 1; is_light && look <= RANK_LOOKS; look++) {
			const struct step *step =
				steps_before(steps, rank, from_ns + length_ns / RANK_LOOKS * look);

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
	/* One is told of with the job's next token, which comes before those of the jobs behind it.
	 */
	int64_t from_ns = context->marks[SUBMITTED], until_ns = context->job->first.seen_ns,
		count = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, from_ns, until_ns)
		count += interval->kind == INTERVAL_PREEMPTION && interval->until_ns <= until_ns &&
			 (interval->place == context->rank || !known(interval->place));
	return count;
}

static struct request_context end_of_wait(const struct request_context *whole)
{
	const struct interval_log *job_intervals = &whole->jobs->job_intervals;
	const struct interval *job = interval_log_at(
		job_intervals,
		interval_log_first_from(job_intervals, whole->marks[STARTED]) - MOST_JOBS);
	int64_t step_ns = steps_back_ns(&whole->jobs->steps, whole->rank,
					whole->marks[STARTED] - whole->shift_ns, MOST_STEPS);
	int64_t from_ns = MAX(job ? job->key_ns : UNKNOWN,
			      known(step_ns) ? step_ns + whole->shift_ns : UNKNOWN);
	struct request_context context = *whole;

	if (from_ns > context.marks[SUBMITTED] && from_ns < context.marks[STARTED] &&
	    from_ns > context.deferred_until_ns) {
		context.marks[SUBMITTED] = from_ns;
		context.deferred_from_ns = context.deferred_until_ns = UNKNOWN;
	}
	return context;
}

void context_blame_engine(const struct request_context *whole, const struct record *record,
			  struct blame blames[CAUSES])
{
	const struct request_context part = end_of_wait(whole), *context = &part;
	const struct steps *steps = &context->jobs->steps;
	int64_t length_ns =
		context_waited_ns(context, context->marks[SUBMITTED], context->marks[STARTED]);
	int64_t whole_ns = context_waited_ns(whole, whole->marks[SUBMITTED], whole->marks[STARTED]);
	int64_t rest_ns =
		whole_ns - blame_long_prompts(context, record, &blames[CAUSE_LONG_PROMPTS]);
	struct wait wait = walk_steps(context, &blames[CAUSE_ENGINE_STALL]);
	bool was_passed_over =
		context_had_no_place(context, wait.decode_steps) || has_queue_ahead(context) ||
		((steps->has_gaps || !steps->rank_count) && took_a_place(context, length_ns));

	if (context->jobs->abandoned_until_ns > context->marks[SUBMITTED] && length_ns > 0) {
		blame_abandoned(context, &wait, &blames[CAUSE_ABANDONED]);
		blames[CAUSE_ABANDONED].ns = (int64_t)((double)blames[CAUSE_ABANDONED].ns *
						       (double)whole_ns / (double)length_ns);
	}
	rest_ns -= blames[CAUSE_ABANDONED].ns + blames[CAUSE_ENGINE_STALL].ns;
	/* A long prompt that nobody waits for is first of all that. */
	blames[CAUSE_LONG_PROMPTS].ns -= blames[CAUSE_ABANDONED].ns;

	struct blame queue = blames[CAUSE_SATURATED];

	queue.ns = (was_passed_over ? MAX(rest_ns, 0) : 0) + context->job->preempted_ns;
	queue.rank = steps->rank_count > 1 ? context->rank : UNKNOWN;
	queue.running = wait.running;
	queue.waiting = wait.waiting;
	queue.kv_cache_percent = known(wait.kv_usage_ppm) ? wait.kv_usage_ppm / 10000 : UNKNOWN;
	queue.preemptions = count_preemptions(context) ?: UNKNOWN;
	if (find_light_rank(context, &queue))
		queue.cause = CAUSE_RANK;
	else if (queue.preemptions > 0 || wait.short_of_kv_ns > length_ns / 2)
		queue.cause = CAUSE_KV_CACHE;
	blames[queue.cause] = queue;
}
