/* The causes of a wait for the engine, and of a prefill that others made long. */
#include "diagnose/rivals.h"
#include "timeline/history/job_intervals.h"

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

bool scene_silent_sharer(const struct scene *scene, struct hold *sharer)
{
	const struct job *other = tenure_oldest_silent(scene->jobs);
	const struct step *step = scene_step_after(scene, scene->marks[SAMPLED] - 2 * NS_PER_US);

	if (!other || other->group == scene->job->group ||
	    other->submitted_ns >= job_mark_ns(scene->job, MARK_SCHEDULED) + scene->shift_ns)
		return false;
	*sharer = tenure_of(other, scene->marks[STARTED], scene->marks[SAMPLED]);
	sharer->place = scene->rank;
	/* Some engines say at once when they start a job. */
	if (known(job_mark_ns(other, MARK_SCHEDULED)))
		return true;
	return step && known(step->waiting) &&
	       (other->submitted_ns < scene->job->submitted_ns || !step->waiting ||
		step->running > step->outputs);
}

static void gather_long_prompt(struct buffer *jobs, const struct scene *scene,
			       const struct hold *other, int64_t own_tokens)
{
	if (scene_has_rival(scene, other) &&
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
static int64_t blame_long_prompts(const struct scene *scene, const struct record *record,
				  struct blame *blame)
{
	const int64_t *number = record->number;
	int64_t shared_ns = 0;
	struct buffer jobs = {};
	struct hold sharer;

	if (!known(number[F_PROMPT_TOKENS]))
		return 0;
	blame->prompt_tokens = number[F_PROMPT_TOKENS] - MAX(number[F_CACHED_TOKENS], 0);
	blame->blockers = 0;
	FOR_EACH_HOLD (other, &scene->jobs->tenures, scene->marks[SUBMITTED], scene->marks[SAMPLED])
		gather_long_prompt(&jobs, scene, other, blame->prompt_tokens);
	if (scene_silent_sharer(scene, &sharer))
		gather_long_prompt(&jobs, scene, &sharer, blame->prompt_tokens);

	struct buffer rivals = rivals_of(scene, &jobs);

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
static bool others_prefilled(const struct scene *scene, int64_t from_ns, int64_t until_ns)
{
	const struct job *silent = tenure_oldest_silent(scene->jobs);

	FOR_EACH_HOLD (other, &scene->jobs->tenures, from_ns, until_ns)
		if (overlap_ns(other->from_ns, other->until_ns, from_ns, until_ns) >
		    (until_ns - from_ns) / 10)
			return true;
	return silent && silent->submitted_ns < from_ns;
}

/* A step that took far longer than the one before it, and held no job that that one lacked. */
static bool is_stall(const struct scene *scene, const struct step *step, const struct step *before)
{
	const struct steps *steps = &scene->jobs->steps;
	int64_t length_ns = step->stamp_ns - before->stamp_ns;

	if (length_ns < LEAST_STALL_NS || !known(step->waiting) || !step->outputs ||
	    step->outputs > before->running ||
	    (steps_are_sync(steps) ? step->running > step->outputs :
				     before->running > before->outputs))
		return false;

	const struct step *earlier = steps_before(steps, scene->rank, before->stamp_ns);

	return earlier && length_ns >= STALL_TIMES * (before->stamp_ns - earlier->stamp_ns) &&
	       !others_prefilled(scene, scene_step_end_ns(scene, before),
				 scene_step_end_ns(scene, step));
}

static struct wait walk_steps(const struct scene *scene, struct blame *stall)
{
	const struct steps *steps = &scene->jobs->steps;
	int64_t rank = scene->rank, from_ns = scene->marks[SUBMITTED];
	const struct step *before = steps_before(steps, rank, from_ns - scene->shift_ns);
	const struct step *own = scene_step_after(scene, scene->marks[STARTED]);
	struct wait wait = { .running = UNKNOWN, .waiting = UNKNOWN, .kv_usage_ppm = UNKNOWN };

	FOR_EACH_STEP (step, scene, scene->marks[SUBMITTED], scene->marks[STARTED]) {
		int64_t end_ns = scene_step_end_ns(scene, step),
			waited_ns = scene_waited_ns(scene, from_ns, end_ns);
		int64_t batch = MAX(MAX(step->running, step->outputs), step->members);

		if (before && is_stall(scene, step, before)) {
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
	    !others_prefilled(scene, from_ns, scene->marks[STARTED])) {
		stall->ns = scene_waited_ns(scene, from_ns, scene->marks[STARTED]);
		stall->episode = scene->marks[STARTED];
		stall->running = 0;
	}
	return wait;
}

static void blame_abandoned(const struct scene *scene, const struct wait *wait,
			    struct blame *abandoned)
{
	int64_t from_ns = scene->marks[SUBMITTED], until_ns = scene->marks[STARTED];
	double all_ns = 0, wasted_ns = 0, prefill_ns = 0;
	struct buffer jobs = {};

	FOR_EACH_RUNNING (other, &scene->jobs->tenures, from_ns, until_ns) {
		if (!scene_has_rival(scene, other))
			continue;
		all_ns += (double)scene_waited_ns(scene, other->from_ns, other->job.ended_ns);
		if (!known(other->job.left_ns))
			continue;

		int64_t since_ns = MAX(other->from_ns, other->job.left_ns);
		int64_t ns = scene_waited_ns(scene, since_ns, other->job.ended_ns);

		if (ns > 0)
			buffer_append(&jobs, other, sizeof(*other));
		wasted_ns += (double)ns;
		prefill_ns += (double)scene_waited_ns(scene, since_ns, other->until_ns);
	}

	struct buffer rivals = rivals_of(scene, &jobs);

	abandoned->blockers = (int64_t)ITEM_COUNT(struct rival, &rivals);
	buffer_free(&rivals);

	/* A decoding job costs its share of the batch, and a prompt all of its time. */
	double length_ns = (double)scene_waited_ns(scene, from_ns, until_ns);

	if (wasted_ns > 0)
		abandoned->ns = (int64_t)MIN(
			MAX(length_ns * wasted_ns / MAX(all_ns, wait->running_ns), prefill_ns),
			length_ns);
}

/* The jobs of one request that were prefilled in the same step count as one prompt. */
static bool has_queue_ahead(const struct scene *scene)
{
	const struct hold *ahead[LEAST_QUEUE];
	size_t count = 0;

	FOR_EACH_HOLD (other, &scene->jobs->tenures, scene->marks[SUBMITTED],
		       scene->marks[STARTED]) {
		bool is_new = scene_has_rival(scene, other) &&
			      scene_waited_ns(scene, other->from_ns, other->until_ns) >= NS_PER_MS;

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
static bool took_a_place(const struct scene *scene, int64_t length_ns)
{
	int64_t started_ns = scene->marks[STARTED];

	FOR_EACH_RUNNING (other, &scene->jobs->tenures, started_ns - SUCCESSION_NS, started_ns)
		if (scene_has_rival(scene, other) &&
		    other->job.ended_ns > started_ns - SUCCESSION_NS &&
		    other->job.ended_ns < scene->marks[SAMPLED] - NS_PER_MS &&
		    scene_waited_ns(scene, other->until_ns, other->job.ended_ns) >
			    MIN(length_ns / 2, SUCCESSION_NS))
			return true;
	return false;
}

/* Another rank that had no queue, and at most half the batch, all through its wait. */
static bool find_light_rank(const struct scene *scene, struct blame *blame)
{
	const struct steps *steps = &scene->jobs->steps;
	int64_t from_ns = scene->marks[SUBMITTED] - scene->shift_ns,
		length_ns = scene->marks[STARTED] - scene->marks[SUBMITTED];

	for (int64_t rank = 0, seen = 0; seen < steps->rank_count && steps->rank_count > 1;
	     rank++) {
		bool is_light = steps->ranks[rank] && rank != scene->rank;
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

static int64_t count_preemptions(const struct scene *scene)
{
	/* One is told of with the job's next token, which comes before those of the jobs behind it.
	 */
	int64_t from_ns = scene->marks[SUBMITTED], until_ns = scene->job->first.seen_ns, count = 0;

	FOR_EACH_HOLD (hold, &scene->jobs->hindrances, from_ns, until_ns)
		count += hold->kind == HOLD_PREEMPTION && hold->until_ns <= until_ns &&
			 (hold->place == scene->rank || !known(hold->place));
	return count;
}

static struct scene end_of_wait(const struct scene *whole)
{
	const struct holds *tenures = &whole->jobs->tenures;
	const struct hold *job =
		holds_at(tenures, holds_first_from(tenures, whole->marks[STARTED]) - MOST_JOBS);
	int64_t step_ns = steps_back_ns(&whole->jobs->steps, whole->rank,
					whole->marks[STARTED] - whole->shift_ns, MOST_STEPS);
	int64_t from_ns = MAX(job ? job->key_ns : UNKNOWN,
			      known(step_ns) ? step_ns + whole->shift_ns : UNKNOWN);
	struct scene scene = *whole;

	if (from_ns > scene.marks[SUBMITTED] && from_ns < scene.marks[STARTED] &&
	    from_ns > scene.deferred_until_ns) {
		scene.marks[SUBMITTED] = from_ns;
		scene.deferred_from_ns = scene.deferred_until_ns = UNKNOWN;
	}
	return scene;
}

void scene_blame_engine(const struct scene *whole, const struct record *record,
			struct blame blames[CAUSES])
{
	const struct scene part = end_of_wait(whole), *scene = &part;
	const struct steps *steps = &scene->jobs->steps;
	int64_t length_ns = scene_waited_ns(scene, scene->marks[SUBMITTED], scene->marks[STARTED]);
	int64_t whole_ns = scene_waited_ns(whole, whole->marks[SUBMITTED], whole->marks[STARTED]);
	int64_t rest_ns = whole_ns - blame_long_prompts(scene, record, &blames[CAUSE_LONG_PROMPTS]);
	struct wait wait = walk_steps(scene, &blames[CAUSE_ENGINE_STALL]);
	bool was_passed_over =
		scene_had_no_place(scene, wait.decode_steps) || has_queue_ahead(scene) ||
		((steps->has_gaps || !steps->rank_count) && took_a_place(scene, length_ns));

	if (scene->jobs->abandoned_until_ns > scene->marks[SUBMITTED] && length_ns > 0) {
		blame_abandoned(scene, &wait, &blames[CAUSE_ABANDONED]);
		blames[CAUSE_ABANDONED].ns = (int64_t)((double)blames[CAUSE_ABANDONED].ns *
						       (double)whole_ns / (double)length_ns);
	}
	rest_ns -= blames[CAUSE_ABANDONED].ns + blames[CAUSE_ENGINE_STALL].ns;
	/* A long prompt that nobody waits for is first of all that. */
	blames[CAUSE_LONG_PROMPTS].ns -= blames[CAUSE_ABANDONED].ns;

	struct blame queue = blames[CAUSE_SATURATED];

	queue.ns = (was_passed_over ? MAX(rest_ns, 0) : 0) + scene->job->preempted_ns;
	queue.rank = steps->rank_count > 1 ? scene->rank : UNKNOWN;
	queue.running = wait.running;
	queue.waiting = wait.waiting;
	queue.kv_cache_percent = known(wait.kv_usage_ppm) ? wait.kv_usage_ppm / 10000 : UNKNOWN;
	queue.preemptions = count_preemptions(scene) ?: UNKNOWN;
	if (find_light_rank(scene, &queue))
		queue.cause = CAUSE_RANK;
	else if (queue.preemptions > 0 || wait.short_of_kv_ns > length_ns / 2)
		queue.cause = CAUSE_KV_CACHE;
	blames[queue.cause] = queue;
}
