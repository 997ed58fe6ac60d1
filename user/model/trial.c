/* Divides the traffic among replicas, simulates each, and takes percentiles. */
#include "model/trial.h"

#include <math.h>
#include <stdlib.h>

#include "model/select.h"

/* A trial may take this many steps, and this many more for each step of the run. */
#define STEPS_ALLOWED 1000000
#define STEPS_ALLOWED_FOR_EACH 100
#define LATEST_ARRIVAL_NS 1e18

const int figure_percentiles[FIGURE_RANKS] = { 50, 95, 99 };

/* The traffic in the order of its replicas. */
struct routing {
	size_t replicas, *starts; /* of each replica's jobs, and then their count */
	uint32_t *origins;	  /* each job's index in the traffic */
	struct demand *demands;
	struct service *served;
};

static union figures figures_of(struct buffer values[METRICS], const struct goals *goals)
{
	size_t count = ITEM_COUNT(double, &values[METRIC_TTFT]);
	union figures figures = {};

	FOR_EACH_ITEM (const double, ttft_us, &values[METRIC_TTFT])
		figures.mean_ttft_us += *ttft_us / (double)count;
	for (size_t i = 0; goals && i < goals->count; i++)
		figures.goal_us[i] =
			select_share(&values[goals->all[i].metric], goals->all[i].share);
	for (enum metric metric = 0; metric < METRICS; metric++) {
		for (size_t rank = 0; rank < FIGURE_RANKS; rank++)
			figures.us[metric][rank] =
				select_share(&values[metric], figure_percentiles[rank] / 100.0);
		buffer_free(&values[metric]);
	}
	return figures;
}

union figures figures_observed(const struct model *model, const struct goals *goals)
{
	struct buffer values[METRICS] = {};

	FOR_EACH_ITEM (const struct traffic_job, job, &model->traffic.jobs)
		for (enum metric metric = 0; metric < METRICS; metric++)
			if (known(job->observed_us[metric]))
				select_add(&values[metric], (double)job->observed_us[metric]);
	return figures_of(values, goals);
}

bool figures_meet(const union figures *figures, const struct goals *goals)
{
	for (size_t i = 0; i < goals->count; i++)
		if (!(figures->goal_us[i] <= goals->all[i].limit_us))
			return false;
	return true;
}

bool model_can_set(const struct model *model, enum limit limit)
{
	return model_flag(model, limit) &&
	       (limit <= LIMIT_BLOCKS || limit == LIMIT_CACHE_BYTES || limit == LIMIT_CONTEXT);
}

struct scheduler scenario_scheduler(const struct model *model, const struct scenario *scenario)
{
	const struct limits *set = &scenario->set, *now = &model->limits;
	struct scheduler scheduler = model->scheduler;

	scheduler.sequences = limit_or(set, LIMIT_SEQUENCES, scheduler.sequences);
	scheduler.chunking.budget = limit_or(set, LIMIT_TOKENS, scheduler.chunking.budget);
	scheduler.chunking.threshold =
		limit_or(set, LIMIT_THRESHOLD, scheduler.chunking.threshold) ?: NO_LIMIT;
	/* A block of some models holds fewer tokens than its size says, so the cache is scaled. */
	if (set->source[LIMIT_BLOCKS] && now->value[LIMIT_BLOCKS] > 1)
		scheduler.cache_tokens *= blocks_to_tokens(&scheduler, set->value[LIMIT_BLOCKS]) /
					  blocks_to_tokens(&scheduler, now->value[LIMIT_BLOCKS]);
	else if (set->source[LIMIT_BLOCKS])
		scheduler.cache_tokens = blocks_to_tokens(&scheduler, set->value[LIMIT_BLOCKS]);
	else if (set->source[LIMIT_CACHE_BYTES] && now->source[LIMIT_CACHE_BYTES])
		scheduler.cache_tokens *= (double)set->value[LIMIT_CACHE_BYTES] /
					  (double)now->value[LIMIT_CACHE_BYTES];
	return scheduler;
}

/* A larger cache only adds to the job's hits, and a smaller one only takes from them. */
static int32_t cached_tokens_of(const struct model *model, const struct scheduler *scheduler,
				const struct traffic_job *job)
{
	int32_t recorded = job->demand.cached_tokens;

	if (scheduler->cache_tokens == model->scheduler.cache_tokens)
		return recorded;

	int32_t cached = MIN(reuses_cached_tokens(job->reuses, recorded, scheduler->cache_tokens),
			     job->demand.prompt_tokens - 1);

	if (cached == recorded)
		return recorded;
	cached -= cached % scheduler->block_tokens;
	return scheduler->cache_tokens > model->scheduler.cache_tokens ? MAX(cached, recorded) :
									 MIN(cached, recorded);
}

double scenario_hit_share(const struct model *model, const struct scenario *scenario)
{
	const struct scheduler scheduler = scenario_scheduler(model, scenario);
	double cached_tokens = 0;

	FOR_EACH_ITEM (const struct traffic_job, job, &model->traffic.jobs)
		cached_tokens += cached_tokens_of(model, &scheduler, job);
	return cached_tokens / model->traffic.prompt_tokens;
}

static size_t replica_of(const struct traffic *traffic, const struct scenario *scenario, size_t job)
{
	return scenario->replicas ? job % (size_t)scenario->replicas :
				    (size_t)traffic_jobs(traffic)[job].replica;
}

/* `pace` multiplies each job's time of arrival. */
static struct routing route(const struct model *model, const struct scenario *scenario, double pace)
{
	const struct traffic *traffic = &model->traffic;
	const struct scheduler scheduler = scenario_scheduler(model, scenario);
	size_t count = traffic_count(traffic),
	       replicas = (size_t)(scenario->replicas ?: traffic->replicas);
	struct routing routing = { replicas, xzalloc((replicas + 2) * sizeof(size_t)),
				   xzalloc(count * sizeof(uint32_t)),
				   xzalloc(count * sizeof(struct demand)),
				   xzalloc(count * sizeof(struct service)) };

	/* A counting sort. Each start is one place late until its replica has been filled. */
	for (size_t job = 0; job < count; job++)
		routing.starts[replica_of(traffic, scenario, job) + 2]++;
	for (size_t replica = 1; replica <= replicas; replica++)
		routing.starts[replica] += routing.starts[replica - 1];
	for (size_t job = 0; job < count; job++) {
		size_t at = routing.starts[replica_of(traffic, scenario, job) + 1]++;
		struct demand *demand = &routing.demands[at];

		*demand = traffic_jobs(traffic)[job].demand;
		demand->arrival_ns =
			(int64_t)MIN((double)demand->arrival_ns * pace, LATEST_ARRIVAL_NS);
		demand->cached_tokens =
			cached_tokens_of(model, &scheduler, &traffic_jobs(traffic)[job]);
		routing.origins[at] = (uint32_t)job;
	}
	return routing;
}

static void routing_free(struct routing *routing)
{
	free(routing->starts);
	free(routing->origins);
	free(routing->demands);
	free(routing->served);
}

/* More clients than were recorded all start as the last recorded one did. */
static void start_clients(const struct traffic *traffic, struct demand *demands, size_t count,
			  size_t clients)
{
	int64_t last_ns = traffic_jobs(traffic)[traffic->clients - 1].demand.arrival_ns;
	int64_t usual_lag_ns = traffic_jobs(traffic)[traffic_count(traffic) - 1].demand.lag_ns;

	for (size_t i = 0; i < count; i++)
		if (i < clients)
			demands[i].arrival_ns = MIN(demands[i].arrival_ns, last_ns);
		else if (demands[i].arrival_ns <= last_ns)
			demands[i].lag_ns = usual_lag_ns;
}

static bool simulate_all(const struct model *model, struct simulation *simulation,
			 const struct routing *routing, size_t clients)
{
	bool is_done = true;

	simulation->sharing = &model->traffic.sharing;
	simulation->steps_left = STEPS_ALLOWED + STEPS_ALLOWED_FOR_EACH * model->traffic.steps;
	for (size_t replica = 0; replica < routing->replicas && is_done; replica++) {
		size_t start = routing->starts[replica],
		       count = routing->starts[replica + 1] - start;

		simulation->clients = clients ? MAX((clients + replica) / routing->replicas, 1) : 0;
		if (simulation->drift_pace)
			simulation->drift = drift_of_replica(
				&model->drift, (int32_t)replica % model->traffic.replicas);
		if (clients)
			start_clients(&model->traffic, routing->demands + start, count,
				      simulation->clients);
		is_done = simulate(simulation, routing->demands + start, routing->served + start,
				   count);
	}
	return is_done;
}

static void add_values(struct buffer values[METRICS], const struct traffic_job *job,
		       const struct service *served)
{
	if (!known(served->last_ns))
		return;

	const double ns[METRICS] = {
		[METRIC_TTFT] = (double)(served->first_ns - served->arrival_ns + job->overhead_ns),
		[METRIC_TPOT] = (double)(served->last_ns - served->first_ns) /
				MAX(job->demand.output_tokens - 1, 1),
		[METRIC_MAX_ITL] = (double)served->longest_gap_ns,
	};

	for (enum metric metric = 0; metric < METRICS; metric++)
		if (known(job->observed_us[metric]))
			select_add(&values[metric], ns[metric] / NS_PER_US);
}

bool trial_run(const struct model *model, const struct scenario *scenario, double slowness,
	       unsigned short seed, struct trial *trial)
{
	const struct traffic *traffic = &model->traffic;
	const struct scheduler scheduler = scenario_scheduler(model, scenario);
	const struct cost_model cost = cost_varied(&model->cost, slowness);
	unsigned short random[3] = { seed, seed, seed };
	double arrival_rate = traffic->clients ? 1 : scenario->load;
	struct simulation simulation = { &scheduler, &cost, seed ? random : NULL,
					 .drift_pace = arrival_rate };
	struct routing routing = route(model, scenario, 1 / arrival_rate);
	size_t clients = traffic->clients ?
				 (size_t)MAX(lround((double)traffic->clients * scenario->load), 1) :
				 0;
	bool is_done = simulate_all(model, &simulation, &routing, clients);
	struct buffer values[METRICS] = {};

	for (size_t i = 0; is_done && i < traffic_count(traffic); i++)
		add_values(values, &traffic_jobs(traffic)[routing.origins[i]], &routing.served[i]);
	*trial = (struct trial){ figures_of(values, scenario->goals), simulation.totals };
	routing_free(&routing);
	return is_done;
}

/* All the jobs arrive at once, and the time until the last one's first token is compared. */
double trial_capacity(const struct model *model, const struct scenario *scenario)
{
	const struct scheduler scheduler = scenario_scheduler(model, scenario);
	struct simulation simulation = { &scheduler, &model->cost };
	struct routing routing = route(model, scenario, 0);
	bool is_done = simulate_all(model, &simulation, &routing, 0);
	int64_t last_ns = 0;

	for (size_t i = 0; i < traffic_count(&model->traffic); i++)
		last_ns = MAX(last_ns, routing.served[i].first_ns);
	routing_free(&routing);
	return is_done && last_ns ? (double)model->traffic.span_ns / (double)last_ns : NAN;
}
