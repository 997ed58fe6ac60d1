/* Fits the cost of a step by weighted least squares, choosing its terms one by one. */
#include "model/cost.h"

#include <math.h>

#define MAX_CANDIDATES 32
#define FIRST_KNEE 2
#define LAST_KNEE 4096
/* A term is added only if it removes this share of the squared error. */
#define LEAST_GAIN 0.03
/* An error that is this share of the squares is rounding, which any term might happen to cut. */
#define ROUNDING 1e-9
/* A knee needs this many steps on each side. */
#define LEAST_STEPS_BESIDE_KNEE 5
#define ROUNDS 3
/* A small slope is believed if this many steps put it this many standard errors from zero. */
#define LEAST_STEPS_FOR_SLOPE 100
#define SURE_DEVIATIONS 3
#define NEARLY_FREE 0.01 /* of the floor, for one more decode */
/* Steps of one size together weigh no more than this many steps. */
#define FULL_WEIGHT_STEPS 8
/*
 * A small step on a data-centre GPU is bound by reading the weights. In a large one, each
 * RIDGE_TOKENS take as long again, and tokens begin to count at about half that many. The ridge is
 * larger or smaller by up to RIDGE_SPREAD, with the GPU and the model. These are from published
 * profiles: see "Steps larger than the run's" in docs/reference/model.md.
 */
#define RIDGE_TOKENS 210
#define RIDGE_SPREAD 1.45
/* A run with a step of this many tokens has shown its own ridge. */
#define COMPUTE_BOUND_TOKENS 400
/* Another run's steps may cost this much more or less than the fit. */
#define COST_DRIFT 0.03
/* Even in a small model, attending to this many tokens costs less than computing one. */
#define PROMPT_CONTEXT_PER_TOKEN 4096
#define DECODE_CONTEXT_PER_TOKEN 256
/* A decode is sampled too, but costs less than this many prompt tokens. */
#define TOKENS_PER_DECODE 8
/* A stall is a step that took this many times its cost, and this much longer. */
#define STALL_TIMES 3
#define LEAST_STALL_NS (100 * NS_PER_MS)

/* The normal equations of all the terms that could be chosen. */
struct equations {
	size_t count;
	struct cost_term terms[MAX_CANDIDATES];
	double products[MAX_CANDIDATES][MAX_CANDIDATES]; /* only the lower triangle */
	double targets[MAX_CANDIDATES], squares;
};

struct solution {
	size_t count, chosen[MAX_COST_TERMS];
	double ns[MAX_COST_TERMS];
	double squared_error;
};

static int32_t tokens_of(const struct step_load *load)
{
	return load->prompt_tokens + load->decodes;
}

size_t step_size_of(const struct step_load *load)
{
	uint64_t tokens = (uint64_t)MAX(tokens_of(load), 1), square = tokens * tokens;

	return MIN(square > 1 ? 64 - (size_t)__builtin_clzll(square - 1) : 0, STEP_SIZES - 1);
}

/* A step's load does not say how many prompts it has, so they count as one. */
static int32_t sequences_of(const struct step_load *load)
{
	return load->decodes + (load->prompt_tokens > 0);
}

static double units_of(const struct cost_term *term, const struct step_load *load)
{
	switch (term->kind) {
	case TERM_PREFILL:
		return load->prompt_tokens > 0;
	case TERM_DECODES:
		return load->decodes;
	case TERM_DECODE_CONTEXT:
		return load->decode_context;
	case TERM_PROMPT_CONTEXT:
		return load->prompt_context;
	case TERM_TOKENS_ABOVE:
		return MAX(tokens_of(load) - term->knee, 0);
	case TERM_TOKENS_BELOW:
		return MIN(tokens_of(load), term->knee);
	case TERM_MORE_SEQUENCES:
		return MAX(sequences_of(load) - 1, 0);
	default:
		return 1;
	}
}

double cost_of(const struct cost_model *cost, const struct step_load *load)
{
	double ns = cost->assumed_token_ns * MAX(tokens_of(load) - cost->assumed_knee, 0);

	for (size_t i = 0; i < cost->term_count; i++)
		ns += cost->terms[i].ns * units_of(&cost->terms[i], load);
	return ns * (1 + cost->corrections[step_size_of(load)]);
}

static double prompt_work(const struct step_load *load)
{
	return load->prompt_tokens + load->prompt_context / PROMPT_CONTEXT_PER_TOKEN;
}

static double decode_work(const struct step_load *load)
{
	return load->decodes + load->decode_context / DECODE_CONTEXT_PER_TOKEN;
}

/* Between two sizes that it saw, the fit may bend anywhere. A straight line is on the safe side. */
static double cost_within_fit(const struct cost_model *cost, const struct step_load *load)
{
	double floor_ns = cost_floor_ns(cost),
	       largest_ns = cost_of(cost, &(struct step_load){ cost->most_tokens });

	return MAX(cost_of(cost, load), floor_ns + (largest_ns - floor_ns) * tokens_of(load) /
							   MAX(cost->most_tokens, 1));
}

static double scaled_cost(const struct cost_model *cost, const struct step_load *load)
{
	/* A decode costs at least as much as a prompt token, so it can stand in for one. */
	double prompt_times =
		prompt_work(load) / MAX(MAX(cost->most_prompt_work, cost->most_decodes), 1);
	double times =
		MAX(MAX(prompt_times, decode_work(load) / MAX(cost->most_decode_work, 1)), 1);
	const struct step_load part = { (int32_t)ceil(load->prompt_tokens / times),
					(int32_t)ceil(load->decodes / times),
					load->decode_context / times,
					load->prompt_context / times };

	return times * cost_within_fit(cost, &part);
}

double cost_at_most(const struct cost_model *cost, const struct step_load *load)
{
	double extra = decode_work(load) - cost->most_decode_work;

	if (extra <= 0)
		return scaled_cost(cost, load);

	/* The decodes beyond those that were fitted can be charged as prompt tokens instead. */
	double kept = cost->most_decode_work / decode_work(load);
	const struct step_load as_prompt = {
		(int32_t)MIN(load->prompt_tokens + TOKENS_PER_DECODE * extra + 1, INT32_MAX / 2),
		(int32_t)(load->decodes * kept), load->decode_context * kept, load->prompt_context
	};

	return MIN(scaled_cost(cost, load), scaled_cost(cost, &as_prompt));
}

double cost_floor_ns(const struct cost_model *cost)
{
	return cost_of(cost, &(struct step_load){ .decodes = 1 });
}

static bool has_steps_beside(const struct buffer *steps, int32_t knee)
{
	size_t below = 0, above = 0;

	FOR_EACH_ITEM (const struct timed_step, step, steps) {
		below += tokens_of(&step->load) < knee;
		above += tokens_of(&step->load) > knee + knee / 2;
	}
	return MIN(below, above) >= LEAST_STEPS_BESIDE_KNEE;
}

/* The floor and the plain count of tokens come first. */
static void list_candidates(struct equations *equations, const struct buffer *steps)
{
	static const enum term_kind kinds[] = { TERM_FLOOR,	     TERM_TOKENS_ABOVE,
						TERM_PREFILL,	     TERM_DECODES,
						TERM_DECODE_CONTEXT, TERM_PROMPT_CONTEXT };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		equations->terms[equations->count++] = (struct cost_term){ kinds[i] };
	for (int32_t knee = FIRST_KNEE; knee <= LAST_KNEE; knee *= 2) {
		if (!has_steps_beside(steps, knee))
			continue;
		equations->terms[equations->count++] =
			(struct cost_term){ TERM_TOKENS_ABOVE, knee };
		equations->terms[equations->count++] =
			(struct cost_term){ TERM_TOKENS_BELOW, knee };
	}
}

bool step_is_stall(const struct timed_step *step, double cost_ns)
{
	return (double)step->ns > MAX(STALL_TIMES * cost_ns, cost_ns + LEAST_STALL_NS);
}

/* With no cost yet, each error is taken relative to its own step, so a stall weighs little. */
static double weight_of(const struct cost_model *cost, const struct timed_step *step)
{
	double ns = (double)step->ns, cost_ns = cost_of(cost, &step->load);
	double weight = 1.0 / MAX(cost->samples[step_size_of(&step->load)], FULL_WEIGHT_STEPS);

	if (!cost->term_count)
		return weight / (ns * ns);
	return step_is_stall(step, cost_ns) ? 0 : weight / (cost_ns * cost_ns);
}

static void sum_steps(struct equations *equations, const struct buffer *steps,
		      const struct cost_model *cost)
{
	FOR_EACH_ITEM (const struct timed_step, step, steps) {
		double weight = weight_of(cost, step), ns = (double)step->ns, units[MAX_CANDIDATES];

		for (size_t i = 0; i < equations->count; i++) {
			units[i] = units_of(&equations->terms[i], &step->load);
			for (size_t j = 0; j <= i && units[i] > 0; j++)
				equations->products[i][j] += weight * units[i] * units[j];
			equations->targets[i] += weight * units[i] * ns;
		}
		equations->squares += weight * ns * ns;
	}
}

/* By Gaussian elimination. Fails if a term repeats the others, or would cost less than nothing. */
static bool solve(const struct equations *equations, struct solution *solution)
{
	double rows[MAX_COST_TERMS][MAX_COST_TERMS + 1];
	const size_t count = solution->count, *chosen = solution->chosen;

	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < count; j++)
			rows[i][j] = equations->products[MAX(chosen[i], chosen[j])]
							[MIN(chosen[i], chosen[j])];
		rows[i][count] = equations->targets[chosen[i]];
	}
	for (size_t i = 0; i < count; i++) {
		if (rows[i][i] <= 1e-9 * equations->products[chosen[i]][chosen[i]])
			return false;
		for (size_t other = 0; other < count; other++) {
			double factor = other == i ? 0 : rows[other][i] / rows[i][i];

			for (size_t j = i; j <= count; j++)
				rows[other][j] -= factor * rows[i][j];
		}
	}
	solution->squared_error = equations->squares;
	for (size_t i = 0; i < count; i++) {
		solution->ns[i] = rows[i][count] / rows[i][i];
		solution->squared_error -= solution->ns[i] * equations->targets[chosen[i]];
		if (solution->ns[i] <= 0)
			return false;
	}
	return true;
}

/* The best solution that puts any other term at this place, which may be a new one at the end. */
static struct solution best_with_term_at(const struct equations *equations,
					 const struct solution *from, size_t place)
{
	struct solution best = *from, trial = *from;

	trial.count = MAX(from->count, place + 1);
	for (size_t term = 1; term < equations->count; term++) {
		trial.chosen[place] = term;
		if (solve(equations, &trial) && trial.squared_error < best.squared_error)
			best = trial;
	}
	return best;
}

static void choose_terms(struct cost_model *cost, const struct equations *equations)
{
	struct solution best = { .count = 1 };

	if (!solve(equations, &best))
		return;
	while (best.count < MAX_COST_TERMS && best.squared_error > ROUNDING * equations->squares) {
		struct solution more = best_with_term_at(equations, &best, best.count);

		/* A term that was the best by itself may not be the best beside the new one. */
		for (size_t place = 1; place < more.count; place++)
			more = best_with_term_at(equations, &more, place);
		if (more.count == best.count ||
		    more.squared_error >= (1 - LEAST_GAIN) * best.squared_error)
			break;
		best = more;
	}
	cost->term_count = best.count;
	for (size_t i = 0; i < best.count; i++) {
		cost->terms[i] = equations->terms[best.chosen[i]];
		cost->terms[i].ns = best.ns[i];
	}
}

static bool decodes_are_nearly_free(const struct cost_model *cost)
{
	const struct step_load two = { .decodes = 2, .decode_context = DECODE_CONTEXT_PER_TOKEN };

	for (size_t i = 0; i < cost->term_count; i++)
		if (cost->terms[i].kind == TERM_DECODE_CONTEXT)
			return false;
	return cost_of(cost, &two) < (1 + NEARLY_FREE) * cost_floor_ns(cost);
}

/*
 * Each decode reads its context from the KV cache. In a small batch that is a few percent of the
 * step, which is too little for choose_terms(), and yet it decides when a larger cache fills. So if
 * the fit has decodes nearly free, the steps that only decode are searched for that slope by
 * themselves.
 */
static void fit_decode_context(struct cost_model *cost, const struct buffer *steps)
{
	double count = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;

	if (!decodes_are_nearly_free(cost))
		return;
	FOR_EACH_ITEM (const struct timed_step, step, steps) {
		double cost_ns = cost_of(cost, &step->load), miss_ns = (double)step->ns - cost_ns;

		if (step->load.prompt_tokens || step_is_stall(step, cost_ns))
			continue;
		count++;
		x += step->load.decode_context;
		y += miss_ns;
		xx += step->load.decode_context * step->load.decode_context;
		xy += step->load.decode_context * miss_ns;
		yy += miss_ns * miss_ns;
	}
	if (count < LEAST_STEPS_FOR_SLOPE)
		return;

	double spread = xx - x * x / count, covariance = xy - x * y / count;
	double slope = spread > 0 ? covariance / spread : 0;
	double explained = slope * covariance, left = yy - y * y / count - explained;
	double floor_ns = cost->terms[0].ns + (y - slope * x) / count;

	if (slope <= 0 || floor_ns <= 0 ||
	    explained < SURE_DEVIATIONS * SURE_DEVIATIONS * left / count)
		return;
	cost->terms[0].ns = floor_ns;
	cost->terms[cost->term_count++] = (struct cost_term){ TERM_DECODE_CONTEXT, 0, slope };
}

/* A size with few steps takes most of its correction from the sizes beside it. */
static void correct_sizes(struct cost_model *cost, const struct buffer *steps)
{
	double took_ns[STEP_SIZES] = {}, fitted_ns[STEP_SIZES] = {}, misses[STEP_SIZES];

	FOR_EACH_ITEM (const struct timed_step, step, steps) {
		double cost_ns = cost_of(cost, &step->load);
		double weight = step_is_stall(step, cost_ns) ? 0 : step->weight;

		took_ns[step_size_of(&step->load)] += weight * (double)step->ns;
		fitted_ns[step_size_of(&step->load)] += weight * cost_ns;
	}
	for (size_t size = 0; size < STEP_SIZES; size++)
		misses[size] = fitted_ns[size] > 0 ? took_ns[size] / fitted_ns[size] - 1 : 0;
	for (size_t size = 0; size < STEP_SIZES; size++) {
		double sum = 0, weights = 1;

		for (size_t near = size ? size - 1 : 0; near <= MIN(size + 1, STEP_SIZES - 1);
		     near++) {
			double weight = near == size ? cost->samples[near] :
						       MIN(cost->samples[near], 2) / 2.0;

			sum += weight * misses[near];
			weights += weight;
		}
		cost->corrections[size] = sum / weights;
	}
}

/* Steps that were all bound by memory show little of what a token costs in a large one. */
static void assume_ridge(struct cost_model *cost, double ridge_tokens)
{
	int32_t knee = MAX(cost->most_tokens, (int32_t)(ridge_tokens / 2));

	if (cost->most_tokens >= COMPUTE_BOUND_TOKENS)
		return;
	cost->assumed_knee = knee;
	cost->assumed_token_ns = 0;

	double fitted_ns = (cost_of(cost, &(struct step_load){ 8 * knee }) -
			    cost_of(cost, &(struct step_load){ 4 * knee })) /
			   (4 * knee);

	cost->assumed_token_ns = MAX(cost_floor_ns(cost) / ridge_tokens - fitted_ns, 0);
}

struct cost_model cost_varied(const struct cost_model *cost, double slowness)
{
	struct cost_model varied = *cost;

	for (size_t i = 0; i < varied.term_count; i++)
		varied.terms[i].ns *= 1 + COST_DRIFT * slowness;
	assume_ridge(&varied, RIDGE_TOKENS / pow(RIDGE_SPREAD, slowness));
	return varied;
}

/*
 * If every step had one sequence, nothing shows what a second one's logits and sampling cost. That
 * is at most a token's cost, and at most what the smallest step costs beyond its one token. Half of
 * the lesser is assumed. It matters on a CPU, where a token is much of the smallest step's cost.
 */
static void assume_sequence_cost(struct cost_model *cost, const struct buffer *steps)
{
	double token_ns =
		(cost_of(cost, &(struct step_load){ cost->most_tokens }) - cost_floor_ns(cost)) /
		MAX(cost->most_tokens - 1, 1);
	double ns = MIN(cost_floor_ns(cost) - token_ns, token_ns) / 2;

	FOR_EACH_ITEM (const struct timed_step, step, steps)
		if (sequences_of(&step->load) > 1)
			return;
	if (ns > 0)
		cost->terms[cost->term_count++] = (struct cost_term){ TERM_MORE_SEQUENCES, 0, ns };
}

static void describe_fit(struct cost_model *cost, const struct buffer *steps)
{
	double total_ns = 0, error_ns = 0, prompt_tokens = 0, prompt_ns = 0;
	double squares = 0, error_products = 0;

	FOR_EACH_ITEM (const struct timed_step, step, steps) {
		const struct step_load decodes = { 0, step->load.decodes,
						   step->load.decode_context };
		double cost_ns = cost_of(cost, &step->load);

		if (step_is_stall(step, cost_ns)) {
			cost->stall_end_ns =
				step->ns > cost->stall_ns ? step->end_ns : cost->stall_end_ns;
			cost->stall_ns = MAX(cost->stall_ns, step->ns);
			continue;
		}
		cost->steps += step->weight;
		cost->most_tokens = MAX(cost->most_tokens, tokens_of(&step->load));
		cost->most_decodes = MAX(cost->most_decodes, step->load.decodes);
		cost->most_prompt_work = MAX(cost->most_prompt_work, prompt_work(&step->load));
		cost->most_decode_work = MAX(cost->most_decode_work, decode_work(&step->load));
		total_ns += step->weight * (double)step->ns;
		error_ns += step->weight * fabs((double)step->ns - cost_ns);
		squares += step->weight * cost_ns * cost_ns;
		error_products += step->weight * cost_ns * fabs((double)step->ns - cost_ns);
		prompt_tokens += step->weight * step->load.prompt_tokens;
		prompt_ns += step->weight * (cost_ns - cost_of(cost, &decodes));
	}
	cost->error = total_ns > 0 ? error_ns / total_ns : 0;
	cost->noise = squares > 0 ? error_products / squares : 0;
	/* Steps that were all bound by memory say nothing of the rate. */
	cost->prompt_tokens_per_s = prompt_ns > 0 ? prompt_tokens * NS_PER_S / prompt_ns : NAN;
}

bool cost_fit(struct cost_model *cost, const struct buffer *steps)
{
	struct equations candidates = {};

	*cost = (struct cost_model){};
	FOR_EACH_ITEM (const struct timed_step, step, steps)
		cost->samples[step_size_of(&step->load)]++;
	list_candidates(&candidates, steps);
	for (int round = 0; round < ROUNDS; round++) {
		struct equations equations = candidates;

		sum_steps(&equations, steps, cost);
		choose_terms(cost, &equations);
	}
	if (!cost->term_count)
		return false;
	fit_decode_context(cost, steps);
	correct_sizes(cost, steps);
	describe_fit(cost, steps);
	assume_sequence_cost(cost, steps);
	assume_ridge(cost, RIDGE_TOKENS);
	return cost->steps > 0;
}
