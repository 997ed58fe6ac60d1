/* Hill climbing over the scheduler's limits, and bisection over the load. */
#include "model/search.h"

#include <math.h>

#define ROUNDS 4
#define MAX_VALUES 12
/* A limit is binding if it kept a token out of steps that took this share of the engine's time. */
#define BINDING_SHARE 0.005
/* A move must gain this share, and a farther value must gain as much over a nearer one. */
#define LEAST_MOVE 0.07
/* Advice must cut p99 TTFT by this share and this much, and not raise p95 or the mean much. */
#define CLEAR_WIN 0.15
#define CLEAR_WIN_US 20000
#define MOST_LOSS 0.1
/* A limit may grow to this many times its value in the run, or to the engine's default. */
#define MOST_GROWTH 4
#define MOST_CACHE_GROWTH 2
#define LEAST_TOKENS 64
#define LOAD_BISECTIONS 9
#define LOAD_PRECISION 100
#define LOAD_STEP 0.98

struct climb {
	const struct model *model;
	/* Lower is better. It also gives the totals of the trial that it judged by. */
	double (*score)(const struct climb *climb, const struct scenario *scenario,
			struct step_totals *totals);
	bool may_lower; /* limits may also fall, as a goal for the gaps between tokens can need */
	union figures unchanged;
};

struct position {
	struct scenario scenario;
	double score;
	struct step_totals totals;
};

static int64_t most_value(const struct model *model, enum limit limit)
{
	int64_t now = model->limits.value[limit];

	if (limit == LIMIT_BLOCKS)
		return MIN(now * MOST_CACHE_GROWTH, INT32_MAX);
	return MIN(MAX(now * MOST_GROWTH, model->engine->limits[limit].least_default), INT32_MAX);
}

/* A threshold can be set below the budget, raised, or turned off with 0. */
static size_t list_thresholds(const struct scheduler *scheduler, const struct step_totals *totals,
			      bool may_lower, int64_t values[MAX_VALUES])
{
	const struct chunking *now = &scheduler->chunking;
	int64_t largest = MIN(MIN(now->budget, now->threshold), totals->most_tokens);
	size_t count = 0;

	if (totals->bound_ns[LIMIT_THRESHOLD] > BINDING_SHARE * totals->busy_ns) {
		for (int64_t value = 2 * (int64_t)now->threshold;
		     value < now->budget && value <= MOST_GROWTH * (int64_t)now->threshold;
		     value *= 2)
			values[count++] = value;
		values[count++] = 0;
	}
	if (may_lower || totals->bound_ns[LIMIT_TOKENS] > BINDING_SHARE * totals->busy_ns)
		for (int64_t value = largest / 2; value >= MAX(largest / 4, LEAST_TOKENS);
		     value /= 2)
			values[count++] = value;
	return count;
}

/* The values of a limit that are worth trying, the nearest first. */
static size_t list_values(const struct climb *climb, const struct position *from, enum limit limit,
			  int64_t values[MAX_VALUES])
{
	const struct model *model = climb->model;
	const struct scheduler scheduler = scenario_scheduler(model, &from->scenario);
	int64_t now = scenario_value(model, &from->scenario, limit);
	size_t count = 0;

	if (limit == LIMIT_THRESHOLD)
		return list_thresholds(&scheduler, &from->totals, climb->may_lower, values);
	if (known(now) && from->totals.bound_ns[limit] > BINDING_SHARE * from->totals.busy_ns)
		for (int64_t value = 2 * now; value <= most_value(model, limit) && count < 8;
		     value *= 2)
			values[count++] = value;
	if (climb->may_lower && limit != LIMIT_BLOCKS) {
		int64_t used = limit == LIMIT_TOKENS ? from->totals.most_tokens :
						       from->totals.most_decodes;
		int64_t least = limit == LIMIT_TOKENS ? LEAST_TOKENS : 1, value = least;

		while (2 * value < used)
			value *= 2;
		for (int i = 0; i < 4 && value >= least && value < used; i++, value /= 2)
			values[count++] = value;
	}
	return count;
}

/* Also changes what an engine needs to start with that value. */
static struct scenario with_value(const struct model *model, struct scenario scenario,
				  enum limit limit, int64_t value)
{
	const struct limits *given = &model->limits;

	limit_set(&scenario.set, limit, value, SOURCE_GIVEN);

	int64_t sequences = scenario_value(model, &scenario, LIMIT_SEQUENCES),
		tokens = scenario_value(model, &scenario, LIMIT_TOKENS);

	if (known(tokens) && tokens < sequences)
		limit_set(&scenario.set, limit == LIMIT_TOKENS ? LIMIT_SEQUENCES : LIMIT_TOKENS,
			  value, SOURCE_GIVEN);
	if (limit == LIMIT_SEQUENCES && given->source[LIMIT_CONTEXT] && given->source[limit])
		limit_set(&scenario.set, LIMIT_CONTEXT,
			  MIN(given->value[LIMIT_CONTEXT] / given->value[limit] * value, INT32_MAX),
			  SOURCE_GIVEN);
	return scenario;
}

/* The nearest value of the limit that has most of the gain, or `from` if none gains. */
static struct position best_move(const struct climb *climb, const struct position *from,
				 enum limit limit)
{
	int64_t values[MAX_VALUES];
	struct position moves[MAX_VALUES];
	size_t count =
		model_can_set(climb->model, limit) ? list_values(climb, from, limit, values) : 0;
	double best = from->score;

	for (size_t i = 0; i < count; i++) {
		moves[i].scenario = with_value(climb->model, from->scenario, limit, values[i]);
		moves[i].score = climb->score(climb, &moves[i].scenario, &moves[i].totals);
		best = MIN(best, moves[i].score);
	}
	for (size_t i = 0; i < count && best < from->score; i++)
		if (moves[i].score <= best * (1 + LEAST_MOVE))
			return moves[i];
	return *from;
}

/* Returns the limit of the first move, which gained most, or LIMITS. */
static enum limit climb_from(const struct climb *climb, struct scenario *scenario)
{
	struct position at = { *scenario };
	enum limit first = LIMITS;

	at.score = climb->score(climb, scenario, &at.totals);
	for (int round = 0; round < ROUNDS; round++) {
		struct position best = at;
		enum limit moved = LIMITS;

		for (enum limit limit = 0; limit <= LIMIT_BLOCKS; limit++) {
			struct position move = best_move(climb, &at, limit);

			moved = move.score < best.score ? limit : moved;
			best = move.score < best.score ? move : best;
		}
		if (!(best.score < at.score * (1 - LEAST_MOVE)))
			break;
		first = round ? first : moved;
		at = best;
	}
	*scenario = at.scenario;
	return first;
}

static bool harms_the_rest(const union figures *figures, const union figures *before)
{
	return figures->us[METRIC_TTFT][P95] > before->us[METRIC_TTFT][P95] * (1 + MOST_LOSS) ||
	       figures->mean_ttft_us > before->mean_ttft_us * (1 + MOST_LOSS);
}

static double score_tail(const struct climb *climb, const struct scenario *scenario,
			 struct step_totals *totals)
{
	struct trial trial;
	bool is_done = trial_run(climb->model, scenario, 0, 0, &trial);

	*totals = trial.totals;
	return is_done && !harms_the_rest(&trial.figures, &climb->unchanged) ?
		       trial.figures.us[METRIC_TTFT][P99] :
		       INFINITY;
}

static bool is_clear_win(const struct prediction *prediction, const struct baseline *baseline)
{
	double before_us = MIN(baseline->observed.us[METRIC_TTFT][P99],
			       baseline->modelled.figures.us[METRIC_TTFT][P99]);
	double after_us = prediction->figures.us[METRIC_TTFT][P99];

	return prediction->has_figures &&
	       before_us - after_us >= MAX(CLEAR_WIN * before_us, CLEAR_WIN_US) &&
	       prediction->high.us[METRIC_TTFT][P99] <
		       baseline->modelled.low.us[METRIC_TTFT][P99] &&
	       !harms_the_rest(&prediction->figures, &baseline->modelled.figures);
}

void search_change(struct change_advice *advice, const struct model *model,
		   const struct baseline *baseline)
{
	const struct climb climb = { model, score_tail, .unchanged = baseline->modelled.high };
	struct scenario scenario = UNCHANGED;

	advice->limit = climb_from(&climb, &scenario);
	if (advice->limit == LIMITS)
		return;
	predict(&advice->prediction, model, baseline, &scenario);
	if (!is_clear_win(&advice->prediction, baseline))
		advice->limit = LIMITS;
}

static bool meets_goals(const struct model *model, struct scenario scenario, double load,
			struct step_totals *totals)
{
	struct trial trial;

	scenario.load = load;

	bool meets = trial_run(model, &scenario, 0, 0, &trial) &&
		     figures_meet(&trial.figures, scenario.goals);

	*totals = trial.totals;
	return meets;
}

/* Returns 0 if no load will do. Gives the totals of the lowest load that misses the goals, since
 * that shows what to change. */
static double highest_load(const struct model *model, const struct scenario *scenario,
			   struct step_totals *totals)
{
	/* A short run can meet its goals at a load that the server could not keep up. */
	double capacity = model->traffic.clients ? NAN : trial_capacity(model, scenario);
	double low = LEAST_LOAD,
	       high = capacity < MOST_LOAD ? MAX(capacity, LEAST_LOAD) : MOST_LOAD;
	struct step_totals ignored;

	if (meets_goals(model, *scenario, high, totals))
		return high;
	if (!meets_goals(model, *scenario, low, &ignored)) {
		*totals = ignored;
		return 0;
	}
	for (int i = 0; i < LOAD_BISECTIONS; i++) {
		double middle = sqrt(low * high);

		if (meets_goals(model, *scenario, middle, &ignored)) {
			low = middle;
		} else {
			high = middle;
			*totals = ignored;
		}
	}
	return low;
}

/* The search's trials have no noise, so its load is lowered until a whole prediction agrees. */
struct headroom search_load(const struct model *model, const struct baseline *baseline,
			    const struct scenario *scenario)
{
	double load = highest_load(model, scenario, &(struct step_totals){});
	struct scenario loaded = *scenario;
	struct prediction prediction;

	for (int i = 0; load >= LEAST_LOAD; i++) {
		loaded.load = floor(load * LOAD_PRECISION) / LOAD_PRECISION;
		predict(&prediction, model, baseline, &loaded);
		if (!prediction.has_figures)
			break;
		if (figures_meet(&prediction.figures, scenario->goals))
			return (struct headroom){ loaded.load, loaded.load == MOST_LOAD };
		load *= pow(LOAD_STEP, i + 1);
	}
	return (struct headroom){};
}

/* Settings that meet the goals at no load are ranked by how far they miss them. */
static double score_headroom(const struct climb *climb, const struct scenario *scenario,
			     struct step_totals *totals)
{
	double load = highest_load(climb->model, scenario, totals), worst = 1;
	struct scenario light = *scenario;
	struct trial trial;

	if (load > 0)
		return 1 / load;
	light.load = LEAST_LOAD;
	if (!trial_run(climb->model, &light, 0, 0, &trial))
		return INFINITY;
	for (size_t i = 0; i < light.goals->count; i++)
		worst *= MAX(trial.figures.goal_us[i] / MAX(light.goals->all[i].limit_us, 1), 1);
	return 2 * worst / LEAST_LOAD;
}

void search_settings(const struct model *model, struct scenario *scenario)
{
	climb_from(&(struct climb){ model, score_headroom, .may_lower = true }, scenario);
}

enum limit most_binding(const struct prediction *prediction)
{
	const double *bound_ns = prediction->totals.bound_ns;
	enum limit most = 0;

	for (enum limit limit = 0; limit < LIMITS; limit++)
		most = bound_ns[limit] > bound_ns[most] ? limit : most;
	return bound_ns[most] > 0 ? most : LIMITS;
}

static void add_point(struct curve *curve, const struct model *model,
		      const struct scenario *scenario, double value)
{
	struct trial trial;

	if (curve->count == MAX_CURVE_POINTS || !trial_run(model, scenario, 0, 0, &trial))
		return;
	curve->points[curve->count].value = value;
	curve->points[curve->count++].p99_us = trial.figures.us[METRIC_TTFT][P99];
}

/* From half the lower of its value now and in the scenario, to twice the higher. */
void curve_of_limit(struct curve *curve, const struct model *model, const struct scenario *scenario,
		    enum limit limit)
{
	const struct chunking chunking = scenario_scheduler(model, scenario).chunking;
	int64_t off = MIN(chunking.budget, MAX(model->traffic.longest_tokens, 1));
	int64_t now = limit_or(&model->limits, limit, 0) ?: off,
		advised = scenario_value(model, scenario, limit) ?: off;

	int64_t least = MIN(now, advised);

	/* Half the KV cache may not hold the longest request. */
	least /= least % 2 || limit == LIMIT_BLOCKS ? 1 : 2;
	*curve = (struct curve){};
	for (int64_t value = least; value <= MIN(2 * MAX(now, advised), INT32_MAX); value *= 2) {
		struct scenario varied = *scenario;

		limit_set(&varied.set, limit, value, SOURCE_GIVEN);
		add_point(curve, model, &varied, (double)value);
	}
}

void curve_of_load(struct curve *curve, const struct model *model, const struct scenario *scenario)
{
	static const double loads[] = { 0.5, 0.75, 1, 1.25, 1.5, 2 };

	*curve = (struct curve){};
	for (size_t i = 0; i < ARRAY_SIZE(loads); i++) {
		struct scenario varied = *scenario;

		varied.load = loads[i];
		add_point(curve, model, &varied, loads[i]);
	}
}
