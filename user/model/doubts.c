/* Says where a prediction goes beyond what the run showed, or rests on an assumption. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "model/predict.h"

/* Steps beyond the fit are mentioned once they take this share of the engine's time. */
#define LEAST_SHARE_BEYOND 0.02
/* A figure is in doubt if a trial, or the check, misses it by this share and by this much. */
#define WIDE_RANGE 0.2
#define NOTABLE_MISS 0.1
#define LEAST_MISS_US 10000
#define NOTABLE_CACHE_HITS 0.1
/* The cost of a size is a guess if the run had fewer steps of it, and a doubt at this share. */
#define FEW_STEPS 10
#define LEAST_SHARE_OF_FEW 0.25

#define DOUBT(prediction, doubt, ...) \
	snprintf((prediction)->doubts[doubt], REASON_BYTES, __VA_ARGS__)

static void doubt_steps(struct prediction *prediction, const struct model *model)
{
	const struct step_totals *totals = &prediction->totals;

	if (totals->more_tokens_ns > LEAST_SHARE_BEYOND * totals->busy_ns)
		DOUBT(prediction, DOUBT_MORE_TOKENS,
		      "steps would hold up to %" PRId32
		      " tokens, but the run had none over %" PRId32
		      ", so their cost is extrapolated",
		      totals->most_tokens, model->cost.most_tokens);
	if (totals->more_decodes_ns > LEAST_SHARE_BEYOND * totals->busy_ns)
		DOUBT(prediction, DOUBT_MORE_SEQUENCES,
		      "up to %" PRId32
		      " requests would decode at once, but the run never had over %" PRId32
		      ", so the cost of such steps is extrapolated",
		      totals->most_decodes, model->cost.most_decodes);
}

static void doubt_sizes(struct prediction *prediction, const struct model *model)
{
	const struct step_totals *totals = &prediction->totals;
	double rare_ns = 0;

	for (size_t size = 0; size < STEP_SIZES; size++)
		rare_ns += model->cost.samples[size] < FEW_STEPS ? totals->sizes_ns[size] : 0;
	if (rare_ns > LEAST_SHARE_OF_FEW * totals->busy_ns &&
	    !*prediction->doubts[DOUBT_MORE_TOKENS])
		DOUBT(prediction, DOUBT_RARE_SIZES,
		      "the engine would spend %.0f%% of its time in steps of sizes that the run had few steps of, so their cost is uncertain",
		      100 * rare_ns / totals->busy_ns);
}

/* A limit that was neither given nor reached is taken to be absent. */
static void doubt_limit(struct prediction *prediction, const struct model *model, enum limit limit,
			int32_t seen, int32_t needed)
{
	if (!model->limits.source[limit] && !prediction->scenario.set.source[limit] &&
	    needed > MAX(seen + seen / 4, model->engine->limits[limit].least_default))
		DOUBT(prediction, limit == LIMIT_TOKENS ? DOUBT_UNKNOWN_BUDGET : DOUBT_UNKNOWN_CAP,
		      "the run does not show the value of %s, and the prediction needs it to be %" PRId32
		      " or more; give its value with --set",
		      model_flag(model, limit), needed);
}

static bool differs(double us, double from_us, double share)
{
	return fabs(us - from_us) > MAX(share * from_us, LEAST_MISS_US);
}

static void doubt_figure(struct prediction *prediction, const struct baseline *baseline,
			 enum rank_of_figure rank)
{
	double us = prediction->figures.us[METRIC_TTFT][rank],
	       low_us = prediction->low.us[METRIC_TTFT][rank],
	       high_us = prediction->high.us[METRIC_TTFT][rank];
	double observed_us = baseline->observed.us[METRIC_TTFT][rank],
	       modelled_us = baseline->modelled.figures.us[METRIC_TTFT][rank];

	if (differs(low_us, us, WIDE_RANGE) || differs(high_us, us, WIDE_RANGE))
		DOUBT(prediction, DOUBT_SENSITIVE,
		      "what is not known of the cost of a step moves p%d TTFT between %.0f and %.0f ms",
		      figure_percentiles[rank], low_us / 1000, high_us / 1000);
	if (differs(modelled_us, observed_us, NOTABLE_MISS))
		DOUBT(prediction, DOUBT_BASELINE,
		      "at the settings that were in force, the model misses p%d TTFT by %.0f%%",
		      figure_percentiles[rank], 100 * fabs(modelled_us / observed_us - 1));
}

static void doubt_scenario(struct prediction *prediction, const struct model *model)
{
	const struct scenario *scenario = &prediction->scenario;
	const struct traffic *traffic = &model->traffic;
	const struct scheduler scheduler = scenario_scheduler(model, scenario);
	int32_t context = limit_or(&scenario->set, LIMIT_CONTEXT,
				   limit_or(&model->limits, LIMIT_CONTEXT, NO_LIMIT));
	double notable_tokens = NOTABLE_CACHE_HITS * traffic->prompt_tokens;

	if (scenario->load > prediction->capacity)
		DOUBT(prediction, DOUBT_OVERLOADED,
		      "requests arrive faster than the server can start them, so a longer run would wait longer still");
	if ((traffic->repeated_tokens > notable_tokens && scenario->replicas &&
	     scenario->replicas != traffic->replicas) ||
	    (traffic->uncompared_tokens > notable_tokens &&
	     scheduler.cache_tokens != model->scheduler.cache_tokens))
		DOUBT(prediction, DOUBT_CACHE_HITS,
		      "%.0f%% of prompt tokens repeat an earlier prompt, and this change could alter how many are cached, but the model keeps the hits as they were",
		      100 * traffic->repeated_tokens / traffic->prompt_tokens);
	if (context != NO_LIMIT && scheduler.sequences != NO_LIMIT &&
	    (scenario->set.source[LIMIT_SEQUENCES] || scenario->set.source[LIMIT_CONTEXT]) &&
	    context / scheduler.sequences < traffic->longest_tokens)
		DOUBT(prediction, DOUBT_CONTEXT,
		      "%s would leave each sequence %" PRId32
		      " tokens, and the longest request has %" PRId32,
		      model_flag(model, LIMIT_CONTEXT), context / scheduler.sequences,
		      traffic->longest_tokens);
}

static void doubt_run(struct prediction *prediction, const struct model *model)
{
	const struct traffic *traffic = &model->traffic;

	if (model->cost.stall_ns)
		DOUBT(prediction, DOUBT_STALL,
		      "the engine stalled for up to %.1f s, and the model leaves stalls out",
		      (double)model->cost.stall_ns / NS_PER_S);
	if (model->drift.spread)
		DOUBT(prediction, DOUBT_DRIFT,
		      "the engine's speed varied by about %.0f%% during the run, as on a shared or throttled processor; the model repeats its slow and fast spells, but another run would have others",
		      100 * model->drift.spread);
	if (traffic->clients)
		DOUBT(prediction, DOUBT_CLOSED_LOOP,
		      "the requests came from a closed loop of %zu client%s, so the model sends each when an earlier one ends, and --load multiplies the clients",
		      traffic->clients, plural((int64_t)traffic->clients));
	if (model->speculates)
		DOUBT(prediction, DOUBT_SPECULATION,
		      "the engine decodes speculatively, and the model does not count draft tokens against its limits");
	if (model->has_other_waits)
		DOUBT(prediction, DOUBT_OTHER_WAITS,
		      "some requests needed an adapter, a grammar or another server, and the model has no wait for those");
	if (model->is_partial || traffic->warm_up)
		DOUBT(prediction, DOUBT_PART_OF_RUN, "the figures are of %" PRId64 " requests: %s",
		      traffic->counted,
		      model->is_partial ?
			      "the stretch of the run with the longest waits" :
			      "those that came once requests from before the trace had ended");
}

void doubts_find(struct prediction *prediction, const struct model *model,
		 const struct baseline *baseline)
{
	doubt_steps(prediction, model);
	doubt_sizes(prediction, model);
	doubt_limit(prediction, model, LIMIT_TOKENS, model->cost.most_tokens,
		    prediction->totals.most_tokens);
	doubt_limit(prediction, model, LIMIT_SEQUENCES, model->cost.most_decodes,
		    prediction->totals.most_decodes);
	doubt_figure(prediction, baseline, P95);
	doubt_figure(prediction, baseline, P99);
	doubt_scenario(prediction, model);
	doubt_run(prediction, model);
}
