/* The model's settings, costs and predictions, as JSON. */
#include <math.h>

#include "output/json/objects.h"

static void put_us(struct json *json, const char *key, double us)
{
	json_duration(json, key, fabs(us) < (double)INT64_MAX ? llround(us) : UNKNOWN);
}

void json_put_settings(struct json *json, const char *key, const struct engine *engine,
		       const struct limits *limits)
{
	json_begin_object(json, key);
	for (enum limit limit = 0; limit < LIMITS; limit++) {
		if (!limits->source[limit] || !engine->limits[limit].flag)
			continue;
		json_begin_object(json, limit_name(&engine->limits[limit]));
		json_number(json, "value", engine->limits[limit].off_flag ? KIND_FLAG : KIND_COUNT,
			    limits->value[limit]);
		json_text(json, "source",
			  limits->source[limit] == SOURCE_GIVEN ? "given" : "observed");
		json_end(json);
	}
	json_end(json);
}

void json_put_cost_model(struct json *json, const char *key, const struct model *model)
{
	if (!model || !model->cost.term_count) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	put_us(json, "floor_ms", cost_floor_ns(&model->cost) / NS_PER_US);
	json_real(json, "prompt_tokens_per_s", model->cost.prompt_tokens_per_s);
	json_real(json, "error", model->cost.error);
	json_count(json, "steps", llround(model->cost.steps));
	json_count(json, "most_tokens", model->cost.most_tokens);
	json_count(json, "most_sequences", model->cost.most_decodes);
	json_end(json);
}

void json_figures_members(struct json *json, const union figures *figures)
{
	char key[8];

	for (enum metric metric = 0; metric < METRICS; metric++) {
		json_begin_object(json, fields[metric_fields[metric]].name);
		for (size_t rank = 0; rank < FIGURE_RANKS; rank++) {
			snprintf(key, sizeof(key), "p%d", figure_percentiles[rank]);
			put_us(json, key, figures->us[metric][rank]);
		}
		json_end(json);
	}
}

void json_scenario_members(struct json *json, const struct model *model,
			   const struct scenario *scenario)
{
	json_begin_object(json, "settings");
	for (enum limit limit = 0; limit < LIMITS; limit++)
		if (scenario->set.source[limit])
			json_count(json, limit_name(&model->engine->limits[limit]),
				   scenario->set.value[limit]);
	json_end(json);
}

void json_doubts_members(struct json *json, const struct prediction *prediction)
{
	if (prediction->has_figures) {
		json_begin_object(json, "range");
		for (int is_high = 0; is_high < 2; is_high++) {
			json_begin_object(json, is_high ? "high" : "low");
			json_figures_members(json, is_high ? &prediction->high : &prediction->low);
			json_end(json);
		}
		json_end(json);
	} else {
		json_null(json, "range");
	}
	json_begin_array(json, "warnings");
	for (enum doubt doubt = 0; doubt < DOUBTS; doubt++)
		if (*prediction->doubts[doubt])
			json_text(json, NULL, prediction->doubts[doubt]);
	json_end(json);
}

void json_put_change(struct json *json, const char *key, const struct advisor *advisor)
{
	const struct prediction *change = advisor_change(advisor);

	if (!change) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	json_scenario_members(json, &advisor->model, &change->scenario);
	json_figures_members(json, &change->figures);
	json_doubts_members(json, change);
	json_end(json);
}
