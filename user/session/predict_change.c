/* Replays captures into a model, and writes what it predicts. */
#include "session/predict_change.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "diagnose/wording.h"
#include "output/whatif.h"
#include "session/replay.h"
#include "session/results.h"

/* Of all the captures together. A longer run is taken in stretches. */
#define MODELLED_JOBS (1 << 19)
#define LEAST_JOBS_EACH 4096

struct reading {
	const struct filter *filter;
	struct recordings recordings;
};

static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct reading *reading = context;

	recordings_add(&reading->recordings, record, run,
		       filter_passes(reading->filter, record, run));
	return true;
}

/* The model takes captures for replicas that ran side by side, which such stretches did not. */
static bool has_gaps_in_recording(const struct recordings *recordings)
{
	int64_t last_start_ns = INT64_MIN, first_end_ns = INT64_MAX;

	FOR_EACH_ITEM (const struct recording, recording, &recordings->all) {
		const struct run *run = recording->run;

		if (!run->is_selective || !known(run->start_unix_ns))
			continue;
		last_start_ns = MAX(last_start_ns, run->start_unix_ns);
		first_end_ns = MIN(first_end_ns, run->start_unix_ns + run->duration_ns);
	}
	return last_start_ns > first_end_ns;
}

static int fit(struct model *model, const struct options *options, struct replay *inputs)
{
	size_t count = options->input_count;
	struct reading reading = { &options->filter,
				   { count, MAX(MODELLED_JOBS / count, LEAST_JOBS_EACH) } };
	int error = 0;

	for (size_t i = 0; i < count && !error; i++)
		error = replay_open(&inputs[i], options->inputs[i]) ?:
				replay_run(&inputs[i], take_record, &reading, NULL);
	if (!error)
		model_fit(model, &reading.recordings);
	if (!error && has_gaps_in_recording(&reading.recordings))
		snprintf(
			model->refusal, sizeof(model->refusal),
			"this flight recording has gaps; give only pieces whose numbers follow one another");
	recordings_free(&reading.recordings);
	return error;
}

static bool read_goals(struct goals *goals, const struct objectives *objectives)
{
	_Static_assert(MAX_GOALS >= MAX_OBJECTIVES, "each objective needs a goal");

	for (goals->count = 0; goals->count < objectives->count; goals->count++) {
		const struct objective *objective = &objectives->all[goals->count];
		enum metric metric = 0;

		while (metric < METRICS && metric_fields[metric] != objective->field)
			metric++;
		if (metric == METRICS)
			return log_error(
				false,
				"whatif cannot predict %s; give --slo for ttft, tpot or max_itl",
				objective->name);
		goals->all[goals->count] =
			(struct goal){ metric, (double)objective->percentile_ppm / WHOLE_PPM,
				       (double)objective->limit_us };
	}
	return true;
}

static void log_unknown_setting(const struct model *model, const char *name)
{
	char names[SENTENCE_BYTES] = "";

	for (enum limit limit = 0; limit < LIMITS; limit++)
		if (model_can_set(model, limit))
			sentence_add(names, "%s%s", *names ? ", " : "",
				     limit_name(&model->engine->limits[limit]));
	log_line("--set: the model of %s has no setting '%s'; it has %s", model->engine->title,
		 name, names);
}

/* An engine with no model gets a refusal, whatever is set. */
static bool read_settings(struct limits *set, const struct model *model,
			  const struct change_request *request)
{
	for (size_t i = 0; i < request->setting_count && model->engine->habits; i++) {
		const char *name = request->settings[i].name;
		int64_t value = request->settings[i].value;
		enum limit limit = limit_named(model->engine->limits, name);

		if (limit == LIMITS || !model_can_set(model, limit)) {
			log_unknown_setting(model, name);
			return false;
		}
		if (!limit_allows(limit, value))
			return log_error(false, "--set: %s cannot be %" PRId64, name, value);
		limit_set(set, limit, value, SOURCE_GIVEN);
	}
	return true;
}

static void answer(struct whatif *whatif, struct scenario scenario, bool has_change)
{
	const struct model *model = &whatif->model;
	const struct scenario unchanged = { .load = 1, .goals = scenario.goals };
	bool has_goals = whatif->goals.count;

	baseline_check(&whatif->baseline, model, scenario.goals);
	if (has_goals && !*whatif->baseline.modelled.refusal) {
		whatif->has_searched = !has_change;
		if (whatif->has_searched)
			search_settings(model, &scenario);
		whatif->headroom = search_load(model, &whatif->baseline, &scenario);
		whatif->headroom_now = search_load(model, &whatif->baseline, &unchanged);
		if (whatif->has_searched)
			scenario.load = whatif->headroom.load ?: 1;
	}
	predict(&whatif->prediction, model, &whatif->baseline, &scenario);
}

static enum exit_code verdict_of(const struct whatif *whatif)
{
	const struct prediction *prediction = &whatif->prediction;
	enum exit_code verdict = EXIT_DONE;

	if (!prediction->has_figures)
		return EXIT_FAILED;
	for (size_t i = 0; i < whatif->goals.count; i++) {
		if (prediction->figures.goal_us[i] > whatif->goals.all[i].limit_us)
			return EXIT_SLO_MISSED;
		if (isnan(prediction->figures.goal_us[i]))
			verdict = EXIT_SLO_UNJUDGED;
	}
	return verdict;
}

static enum exit_code run(struct whatif *whatif, const struct options *options,
			  const struct change_request *request, struct replay *inputs,
			  const struct run **runs)
{
	struct scenario scenario = { .load = request->load ?: 1,
				     request->replicas,
				     &whatif->goals };
	struct results results;

	if (!read_goals(&whatif->goals, &options->objectives))
		return EXIT_USAGE;
	if (fit(&whatif->model, options, inputs))
		return EXIT_FAILED;
	if (!read_settings(&scenario.set, &whatif->model, request))
		return EXIT_USAGE;
	answer(whatif, scenario, request->setting_count || request->load || request->replicas);
	if (results_open(&results, options, false))
		return EXIT_FAILED;
	for (size_t i = 0; i < options->input_count; i++) {
		runs[i] = timeline_run(inputs[i].timeline);
		log_warnings(runs[i], false, &results.warnings_logged);
	}
	(options->format == &json_format ? json_whatif : table_whatif)(&results.output, whatif);
	return results_close(&results, NULL, 0) ? EXIT_FAILED : verdict_of(whatif);
}

enum exit_code predict_change(const struct options *options, const struct change_request *request)
{
	size_t count = options->input_count;
	struct replay *inputs = xzalloc(count * sizeof(*inputs));
	const struct run **runs = xzalloc(count * sizeof(void *));
	struct whatif whatif = { runs, count, &options->objectives };
	enum exit_code code = run(&whatif, options, request, inputs, runs);

	model_free(&whatif.model);
	for (size_t i = 0; i < count; i++)
		replay_free(&inputs[i]);
	free(inputs);
	free(runs);
	return code;
}
