/* Builds the model from recordings, and refuses those that it cannot describe. */
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "model/observe.h"
#include "model/select.h"

#define LEAST_REQUESTS 30
#define LEAST_STEPS 100
/* The fit takes about this many steps with a prompt in them, and as many without. */
#define SAMPLED_STEPS 4096
/* The model is refused if more than one request in this many gave up, or was not seen. */
#define MISSING_ONE_IN 20
/* A trace warms up while one output in this many is of a job from before it. */
#define UNKNOWN_ONE_IN 5

#define REFUSE(model, ...) snprintf((model)->refusal, REASON_BYTES, __VA_ARGS__)

/* Where a replica came from. */
struct origin_of_replica {
	const struct recording *recording;
	int32_t rank;
};

struct sweep {
	struct observations observations;
	struct buffer timed_steps;
	struct buffer wakes_ns;
	size_t strides[2], seen[2]; /* for steps without a prompt, and with one */
	int64_t offset_ns;	    /* to Unix time */
	int32_t replica;
	int64_t warm_ns, latest_warm_ns;
};

static void take_step(void *context, const struct past_step *step)
{
	struct sweep *sweep = context;
	struct timed_step timed = step->timed;
	bool has_prompt = timed.load.prompt_tokens;
	bool is_sampled = !(sweep->seen[has_prompt]++ % sweep->strides[has_prompt]);

	if (step->unknown_outputs * (int64_t)UNKNOWN_ONE_IN > step->recorded->outputs &&
	    timed.end_ns <= sweep->latest_warm_ns)
		sweep->warm_ns = timed.end_ns;
	observations_add(&sweep->observations, step, is_sampled);
	timed.end_ns += sweep->offset_ns;
	timed.replica = sweep->replica;
	timed.weight = (double)sweep->strides[has_prompt];
	if (is_sampled && step->is_explained)
		buffer_append(&sweep->timed_steps, &timed, sizeof(timed));
}

/* A job that found the engine idle shows how long a job takes to reach the scheduler. */
static void add_wakes(struct buffer *wakes_ns, const struct replica *replica)
{
	const struct recorded_step *steps = (const struct recorded_step *)replica->steps.data;
	int64_t busy_until_ns = UNKNOWN;

	FOR_EACH_ITEM (const struct placed_job, placed, &replica->jobs) {
		if (placed->job->submitted_ns > busy_until_ns && placed->start &&
		    placed->job->submitted_ns > steps[placed->start - 1].end_ns)
			select_add(wakes_ns,
				   (double)(placed->job->started_ns - placed->job->submitted_ns));
		busy_until_ns = MAX(busy_until_ns, placed->job->last_ns);
	}
}

static void gather_replicas(const struct recording *recording, struct buffer *replicas,
			    struct buffer *origins)
{
	bool has_rank[MAX_RANKS] = {};

	FOR_EACH_ITEM (const struct recorded_job, job, &recording_stretch(recording)->jobs)
		has_rank[job->rank] = true;
	for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
		struct replica replica;

		if (!has_rank[rank])
			continue;
		replica_init(&replica, recording_stretch(recording), rank);
		buffer_append(replicas, &replica, sizeof(replica));
		buffer_append(origins, &(struct origin_of_replica){ recording, rank },
			      sizeof(struct origin_of_replica));
	}
}

static void sweep_replica(struct model *model, struct sweep *sweep, const struct replica *replica,
			  const struct origin_of_replica *origin)
{
	const struct placed_job *jobs = (const struct placed_job *)replica->jobs.data;
	size_t count = ITEM_COUNT(struct placed_job, &replica->jobs);

	sweep->offset_ns = origin->recording->wall_offset_ns;
	sweep->replica = model->traffic.replicas;
	sweep->warm_ns = UNKNOWN;
	sweep->latest_warm_ns = count ? jobs[count / 2].job->started_ns : UNKNOWN;
	replica_reconstruct(replica, &model->scheduler.chunking, take_step, sweep);
	add_wakes(&sweep->wakes_ns, replica);
	traffic_add(&model->traffic, origin->recording, origin->rank, sweep->warm_ns);
}

/* Drift blurs the fit, so the steps are fitted again without it. The error still includes it. */
static void fit_cost(struct model *model, struct buffer *steps)
{
	if (!cost_fit(&model->cost, steps) ||
	    !drift_find(&model->drift, steps, &model->cost, model->traffic.start_ns))
		return;

	double error = model->cost.error;

	cost_fit(&model->cost, steps);
	model->cost.error = error;
}

static void learn(struct model *model, const struct buffer *replicas, const struct buffer *origins)
{
	const struct origin_of_replica *origin = (const struct origin_of_replica *)origins->data;
	struct sweep sweep = { { &model->scheduler } };
	size_t jobs = 0, steps = 0;

	FOR_EACH_ITEM (const struct replica, replica, replicas) {
		jobs += ITEM_COUNT(struct placed_job, &replica->jobs);
		steps += ITEM_COUNT(struct recorded_step, &replica->steps);
	}
	model->traffic.steps = (int64_t)steps;
	sweep.strides[false] = steps / SAMPLED_STEPS + 1;
	sweep.strides[true] = MIN(jobs, steps) / SAMPLED_STEPS + 1;
	observe_chunking(replicas, &model->limits, &model->scheduler.chunking);
	FOR_EACH_ITEM (const struct replica, replica, replicas)
		sweep_replica(model, &sweep, replica, origin++);
	observations_finish(&sweep.observations, &model->limits, &model->scheduler);
	if (sweep.wakes_ns.size)
		model->scheduler.wake_ns = (int64_t)MAX(select_share(&sweep.wakes_ns, 0.5), 0);
	traffic_finish(&model->traffic, &model->scheduler);
	fit_cost(model, &sweep.timed_steps);
	buffer_free(&sweep.timed_steps);
	buffer_free(&sweep.wakes_ns);
}

static void describe_scheduler(struct model *model, const struct run *run)
{
	const struct engine *engine = model->engine;
	struct scheduler_habits habits = engine->habits(run->engine_version);
	int32_t least_block = (int32_t)engine->limits[LIMIT_BLOCK_TOKENS].least_default;

	model->scheduler = (struct scheduler){
		.chunking.lifts_threshold_when_alone = habits.lifts_threshold_when_alone,
		.is_async = run->scheduling == SCHEDULING_ASYNC,
		.chunks_prompts = limit_or(&run->limits, LIMIT_CHUNKED_PREFILL, true),
		.reserves_prompt = habits.reserves_prompt,
		.caches_prefixes = limit_or(&run->limits, LIMIT_PREFIX_CACHING, true),
		.block_tokens = MIN(limit_or(&run->limits, LIMIT_BLOCK_TOKENS, MAX(least_block, 1)),
				    MOST_TOKENS),
	};
}

static bool are_alike(const struct run *one, const struct run *other)
{
	for (enum limit limit = 0; limit < LIMITS; limit++)
		if (limit_value(&one->limits, limit) != limit_value(&other->limits, limit))
			return false;
	return engine_named(one->engine) == engine_named(other->engine);
}

static const struct run *first_run(const struct recordings *recordings)
{
	return recordings->all.size ? ((const struct recording *)recordings->all.data)->run : NULL;
}

static void check_servers(struct model *model, const struct recordings *recordings)
{
	const struct run *run = first_run(recordings);

	if (recordings->has_too_many_servers)
		REFUSE(model, "there are more than %zu servers; give the captures of fewer",
		       recordings->most_servers);
	else if (!run)
		REFUSE(model, "the capture has no request that a server answered");
	else if (!model->engine->title)
		REFUSE(model,
		       "ttft does not know this server's engine, and so cannot see its steps");
	else if (!model->engine->habits)
		REFUSE(model, "ttft's model has not been checked against %s's scheduler",
		       model->engine->title);
	else if (run->scheduling == SCHEDULING_DEEP)
		REFUSE(model,
		       "the engine runs several steps at once, as with pipeline parallelism, and ttft's model does not");
	FOR_EACH_ITEM (const struct recording, recording, &recordings->all)
		if (!*model->refusal && !are_alike(run, recording->run))
			REFUSE(model,
			       "the servers differ in their engine or its settings; give only replicas of one server");
}

static void check_amounts(struct model *model)
{
	const struct traffic *traffic = &model->traffic;
	int64_t requests = traffic->counted + traffic->unseen + traffic->gave_up;

	if (traffic->unseen * MISSING_ONE_IN > requests)
		REFUSE(model,
		       "ttft did not see %" PRId64 " of the %" PRId64
		       " requests in the engine; 'ttft report' says why",
		       traffic->unseen, requests);
	else if (traffic->gave_up * MISSING_ONE_IN > requests)
		REFUSE(model,
		       "%" PRId64 " of the %" PRId64
		       " requests gave up before their first token, so what they would have needed is not known",
		       traffic->gave_up, requests);
	else if (traffic->counted < LEAST_REQUESTS)
		REFUSE(model,
		       "there %s only %" PRId64
		       " request%s to learn from, and the model needs %d; capture for longer",
		       traffic->counted == 1 ? "is" : "are", traffic->counted,
		       plural(traffic->counted), LEAST_REQUESTS);
	else if (model->cost.steps < LEAST_STEPS)
		REFUSE(model,
		       "ttft could tell what only %.0f of the engine's steps computed, and the model needs %d; capture for longer, and check the warnings of 'ttft report'",
		       model->cost.steps, LEAST_STEPS);
	if (model->cost.steps < LEAST_STEPS)
		model->cost = (struct cost_model){};
}

void model_fit(struct model *model, const struct recordings *recordings)
{
	const struct run *run = first_run(recordings);
	struct buffer replicas = {}, origins = {};

	*model = (struct model){ engine_or_default(run ? run->engine : NULL) };
	check_servers(model, recordings);
	if (!run || *model->refusal)
		return;
	model->has_limits = true;
	model->limits = run->limits;
	describe_scheduler(model, run);
	FOR_EACH_ITEM (const struct recording, recording, &recordings->all) {
		gather_replicas(recording, &replicas, &origins);
		model->is_partial |= recording->is_partial;
		model->has_other_waits |= recording->has_other_waits;
		model->speculates |= recording->run->totals.drafted_tokens > 0;
	}
	learn(model, &replicas, &origins);
	check_amounts(model);
	FOR_EACH_ITEM (struct replica, replica, &replicas)
		replica_free(replica);
	buffer_free(&replicas);
	buffer_free(&origins);
}

void model_free(struct model *model)
{
	traffic_free(&model->traffic);
	drift_free(&model->drift);
}
