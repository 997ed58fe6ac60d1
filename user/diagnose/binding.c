/* Puts each step of a request's wait down to a limit. */
#include "diagnose/binding.h"

#include "diagnose/waiting.h"

#define MOST_COUNTED 4096
/* A request with room can wait for this many steps, if their reports lag too. */
#define MOST_DECODES_IN_FLIGHT 4

const char *const binding_names[BINDINGS] = {
	[BINDING_SEQUENCES] = "sequences",
	[BINDING_TOKENS] = "token_budget",
	[BINDING_KV_CACHE] = "kv_cache",
	[BINDING_ADAPTERS] = "adapters",
};

const char *const binding_phrases[BINDINGS] = {
	[BINDING_SEQUENCES] = "the cap on sequences",
	[BINDING_TOKENS] = "the token budget of a step",
	[BINDING_KV_CACHE] = "the KV cache",
	[BINDING_ADAPTERS] = "the adapter slots",
};

/* Jobs that end in a step are among its outputs, but are no longer running. */
static int64_t batch_of(const struct request_context *context, const struct step *step)
{
	return MAX(context_running(context, step), step->outputs);
}

/* Whether some prompt was in the step. One that has no token yet may not have been marked so. */
static bool had_prompt(const struct request_context *context, const struct step *step,
		       const struct step *before)
{
	return step->has_prefill || (before && steps_are_sync(&context->jobs->steps) &&
				     context_running(context, step) > step->outputs);
}

static enum binding binding_of_step(const struct request_context *context, const struct step *step,
				    const struct step *before)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t batch = batch_of(context, step), cap = limit_value(&steps->limits, LIMIT_SEQUENCES);
	bool is_largest = batch && batch >= steps_largest_batch(steps, context->rank);

	if (known(cap) && batch >= cap)
		return BINDING_SEQUENCES;
	if (step->kv_usage_ppm >= FULL_KV_PPM)
		return BINDING_KV_CACHE;
	if (had_prompt(context, step, before))
		return BINDING_TOKENS;
	if (!known(cap) && is_largest && step->kv_usage_ppm < TIGHT_KV_PPM)
		return BINDING_SEQUENCES;
	/* A slot that has just been freed is taken a step or two later. */
	return step->kv_usage_ppm >= LEAST_BINDING_KV_PPM && before && batch > 0 &&
			       batch == batch_of(context, before) && step->running == batch ?
		       BINDING_KV_CACHE :
		       BINDING_NONE;
}

static enum binding binding_of_steps(const struct request_context *context)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t rank = context->rank, started_ns = context->marks[STARTED];
	int64_t from_ns = examined_from_ns(context);
	const struct step *before = steps_before(steps, rank, from_ns - context->shift_ns);
	int64_t queued_ns = job_mark_ns(context->job, MARK_QUEUED);
	int64_t waited_ns[BINDINGS] = {}, count = 0;
	enum binding most = BINDING_NONE;

	FOR_EACH_STEP (step, context, from_ns, started_ns) {
		int64_t end_ns = context_step_end_ns(context, step);
		int64_t ns = context_waited_ns(context, from_ns, end_ns);
		bool passed_over =
			ns && waited_for_room(context, ++count) && step->stamp_ns > queued_ns;
		enum binding binding =
			passed_over ? binding_of_step(context, step, before) : BINDING_NONE;

		waited_ns[binding] += ns;
		if (binding == BINDING_SEQUENCES || binding == BINDING_KV_CACHE) {
			waited_ns[binding] += waited_ns[BINDING_TOKENS];
			waited_ns[BINDING_TOKENS] = 0;
		}
		from_ns = end_ns;
		before = step;
	}
	waited_ns[BINDING_NONE] = 0;
	waited_ns[BINDING_KV_CACHE] += context->job->start.preempted_ns;
	for (enum binding binding = BINDING_NONE + 1; binding < BINDINGS; binding++)
		if (waited_ns[binding] > waited_ns[most])
			most = binding;
	return most;
}

/* How many jobs ran just before the request started. Some of them may have no output yet. */
static int64_t running_before_start(const struct request_context *context)
{
	const struct jobs *jobs = context->jobs;
	int64_t until_ns = context->marks[STARTED], from_ns = until_ns - SLOT_REUSE_NS;
	int64_t seen = 0;

	FOR_EACH_RUNNING (other, &jobs->job_intervals, from_ns, until_ns)
		seen += other->place == context->rank && other->until_ns < until_ns &&
			other->job.ended_ns > from_ns;
	for (const struct job *job = jobs->work.unplaced;
	     job && job->submitted_ns < context->job->submitted_ns && seen < MOST_COUNTED;
	     job = job->work.next)
		seen++;
	return seen;
}

/*
 * The request had no room if the engine went on decoding while it waited, or if it started just as
 * a job ended. That job freed both a place and a part of the KV cache.
 */
static enum binding binding_of_hidden_steps(const struct request_context *context, int64_t wait_ns)
{
	const struct steps *steps = &context->jobs->steps;
	const struct engine *engine = context->job->group->front_end->engine;
	int64_t cap = limit_or(&steps->limits, LIMIT_SEQUENCES,
			       (int32_t)engine->limits[LIMIT_SEQUENCES].least_default);
	int64_t decodes = 0, batch = 0;
	bool has_streams = false;

	FOR_EACH_STEP (step, context, examined_from_ns(context), context->marks[STARTED]) {
		decodes += !step->has_prefill;
		has_streams |= step->work.continues_stream;
		batch = MAX(batch, step->outputs);
	}
	if (decodes <= MOST_DECODES_IN_FLIGHT && !took_a_freed_slot(context, wait_ns))
		return BINDING_NONE;
	/* Slots share no KV cache. Ranks share the cap. */
	if (engine->traits.caches_by_slot || !steps->rank_count)
		return BINDING_SEQUENCES;
	cap /= steps->rank_count;
	batch = MAX(batch, running_before_start(context));
	if (batch >= cap - cap / 4)
		return BINDING_SEQUENCES;
	/* If some reply streams, every decode is reported. */
	return decodes > MOST_DECODES_IN_FLIGHT || !has_streams ? BINDING_KV_CACHE : BINDING_NONE;
}

enum binding binding_of_queue(const struct request_context *context)
{
	const struct steps *steps = &context->jobs->steps;
	int64_t wait_ns = context_waited_ns(context, 0, INT64_MAX);

	if (wait_ns < NS_PER_MS || !context_is_remembered(context))
		return BINDING_NONE;
	if (steps->has_gaps || !steps->rank_count)
		return binding_of_hidden_steps(context, wait_ns);
	return waited_for_pinned_blocks(context) ? BINDING_KV_CACHE : binding_of_steps(context);
}

enum binding binding_find(const struct request_context *context)
{
	if (!context || !context_has_engine(context))
		return BINDING_NONE;
	if (context->deferral == DEFERRAL_LORA && known(context->deferred_from_ns) &&
	    context->deferred_until_ns - context->deferred_from_ns >
		    context_waited_ns(context, 0, INT64_MAX))
		return BINDING_ADAPTERS;
	return binding_of_queue(context);
}
