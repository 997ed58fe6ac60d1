/* Runs a scenario's trials, and checks the model against the run. */
#include "model/predict.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model/select.h"

/* The noise of a long run averages out, so that fewer trials do. */
#define MOST_TRIALS 9
#define LEAST_TRIALS 3
#define JOBS_FOR_ALL_TRIALS 16384
/*
 * The model passes its check if each figure that was observed lies this near to the range of the
 * trials, and not too far from their median. Any figure may also be off by a step or so.
 */
#define CHECK_BEYOND_RANGE 0.1
#define CHECK_FROM_MEDIAN 0.25
#define CHECK_SLACK_US 10000

#define REFUSE(prediction, ...) snprintf((prediction)->refusal, REASON_BYTES, __VA_ARGS__)

static void add_totals(struct step_totals *sum, const struct step_totals *totals)
{
	sum->busy_ns += totals->busy_ns;
	for (enum limit limit = 0; limit < LIMITS; limit++)
		sum->bound_ns[limit] += totals->bound_ns[limit];
	for (size_t size = 0; size < STEP_SIZES; size++)
		sum->sizes_ns[size] += totals->sizes_ns[size];
	sum->more_tokens_ns += totals->more_tokens_ns;
	sum->more_decodes_ns += totals->more_decodes_ns;
	sum->most_tokens = MAX(sum->most_tokens, totals->most_tokens);
	sum->most_decodes = MAX(sum->most_decodes, totals->most_decodes);
	sum->preemptions += totals->preemptions;
}

static void run_trials(struct prediction *prediction, const struct model *model)
{
	size_t count = JOBS_FOR_ALL_TRIALS / traffic_count(&model->traffic) | 1;
	struct trial trials[MOST_TRIALS];
	struct buffer values = {};

	count = MIN(MAX(count, LEAST_TRIALS), MOST_TRIALS);
	for (size_t i = 0; i < count; i++) {
		double slowness = 2 * (double)i / (double)(count - 1) - 1;

		if (!trial_run(model, &prediction->scenario, slowness, (unsigned short)(i + 1),
			       &trials[i])) {
			REFUSE(prediction,
			       "the engine would need over a hundred times as many steps as it took");
			return;
		}
		add_totals(&prediction->totals, &trials[i].totals);
	}
	for (size_t figure = 0; figure < ARRAY_SIZE(trials->figures.all); figure++) {
		values.size = 0;
		for (size_t i = 0; i < count; i++)
			if (!isnan(trials[i].figures.all[figure]))
				select_add(&values, trials[i].figures.all[figure]);
		prediction->figures.all[figure] = select_share(&values, 0.5);
		prediction->low.all[figure] = select_share(&values, 0);
		prediction->high.all[figure] = select_share(&values, 1);
	}
	prediction->has_figures = true;
	buffer_free(&values);
}

static void explain_mismatch(struct prediction *modelled, const struct model *model)
{
	size_t used = strlen(modelled->refusal);
	char *rest = modelled->refusal + used;

	if (model->cost.stall_ns)
		snprintf(
			rest, REASON_BYTES - used,
			". The engine stalled for %.1f s, which no setting explains; leave that time out with --since or --until",
			(double)model->cost.stall_ns / NS_PER_S);
	else
		snprintf(rest, REASON_BYTES - used,
			 ". Something that it does not model set the pace, such as %s",
			 model->has_other_waits ?
				 "a wait for an adapter, a grammar or a remote KV cache" :
				 "a stall, priorities, or other work on the same processor");
}

/* `observed_us` points to one of baseline->observed. */
static void check_figure(struct baseline *baseline, const struct model *model,
			 const double *observed_us, const char *name, double slack_us)
{
	struct prediction *modelled = &baseline->modelled;
	ptrdiff_t figure = observed_us - baseline->observed.all;
	double median_us = modelled->figures.all[figure];
	double low_us = MAX(modelled->low.all[figure] * (1 - CHECK_BEYOND_RANGE),
			    median_us * (1 - CHECK_FROM_MEDIAN)),
	       high_us = MIN(modelled->high.all[figure] * (1 + CHECK_BEYOND_RANGE),
			     median_us * (1 + CHECK_FROM_MEDIAN));

	if (*modelled->refusal || isnan(*observed_us) ||
	    (*observed_us >= low_us - slack_us && *observed_us <= high_us + slack_us))
		return;
	REFUSE(modelled,
	       "at the settings that were in force, the model gives a %s of %.0f ms, but %.0f ms was observed",
	       name, median_us / 1000, *observed_us / 1000);
	explain_mismatch(modelled, model);
}

void baseline_check(struct baseline *baseline, const struct model *model, const struct goals *goals)
{
	const union figures *observed = &baseline->observed;
	struct prediction *modelled = &baseline->modelled;

	*baseline =
		(struct baseline){ figures_observed(model, goals),
				   { .scenario = { .load = 1, .goals = goals }, .capacity = NAN } };
	REFUSE(modelled, "%s", model->refusal);
	if (*modelled->refusal)
		return;
	run_trials(modelled, model);
	check_figure(baseline, model, &observed->us[METRIC_TTFT][P99], "p99 TTFT", CHECK_SLACK_US);
	check_figure(baseline, model, &observed->us[METRIC_TTFT][P95], "p95 TTFT", CHECK_SLACK_US);
	check_figure(baseline, model, &observed->mean_ttft_us, "mean TTFT", CHECK_SLACK_US);
	check_figure(baseline, model, &observed->us[METRIC_TPOT][P50], "median TPOT",
		     CHECK_SLACK_US / 10.0);
}

static void check_scenario(struct prediction *prediction, const struct model *model)
{
	const struct limits *set = &prediction->scenario.set;
	double cache_tokens = scenario_scheduler(model, &prediction->scenario).cache_tokens;

	if (set->source[LIMIT_CACHE_BYTES] && !model->limits.source[LIMIT_CACHE_BYTES])
		REFUSE(prediction,
		       "the server was not started with %s, so the bytes in a block are not known; set %s instead",
		       model_flag(model, LIMIT_CACHE_BYTES), model_flag(model, LIMIT_BLOCKS));
	else if (cache_tokens < model->scheduler.cache_tokens &&
		 cache_tokens < model->traffic.longest_tokens)
		REFUSE(prediction,
		       "the longest request has %" PRId32
		       " tokens, and would not fit in a KV cache of %.0f",
		       model->traffic.longest_tokens, cache_tokens);
}

void predict(struct prediction *prediction, const struct model *model,
	     const struct baseline *baseline, const struct scenario *scenario)
{
	*prediction = (struct prediction){ *scenario, .capacity = NAN };
	REFUSE(prediction, "%s", baseline->modelled.refusal);
	if (!*prediction->refusal)
		check_scenario(prediction, model);
	if (!*prediction->refusal)
		run_trials(prediction, model);
	if (!prediction->has_figures)
		return;
	if (!model->traffic.clients)
		prediction->capacity = trial_capacity(model, scenario);
	doubts_find(prediction, model, baseline);
}
