/* The JSON document of ttft whatif. */
#include "output/whatif.h"

#include <math.h>

#include "output/json/objects.h"

/* figures may be NULL. */
static void put_figures(struct json *json, const char *key, const union figures *figures)
{
	json_break(json);
	if (!figures) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	json_figures_members(json, figures);
	json_end(json);
}

static void put_objectives(struct json *json, const struct whatif *whatif)
{
	const union figures *figures = &whatif->prediction.figures;

	if (!whatif->goals.count || !whatif->prediction.has_figures) {
		json_null(json, "slo");
		return;
	}
	json_begin_object(json, "slo");
	json_flag(json, "met", figures_meet(figures, &whatif->goals));
	json_begin_array(json, "objectives");
	for (size_t i = 0; i < whatif->goals.count; i++) {
		bool has_value = !isnan(figures->goal_us[i]);

		json_begin_object(json, NULL);
		json_text(json, "name", whatif->objectives->all[i].name);
		json_duration(json, "limit_ms", whatif->objectives->all[i].limit_us);
		json_duration(json, "predicted_ms",
			      has_value ? llround(figures->goal_us[i]) : UNKNOWN);
		json_flag(json, "met",
			  has_value ? figures->goal_us[i] <= whatif->goals.all[i].limit_us :
				      UNKNOWN);
		json_end(json);
	}
	json_end(json);
	json_real(json, "highest_load", whatif->headroom.load ?: NAN);
	json_real(json, "highest_rate", whatif_rate(whatif, whatif->headroom.load ?: NAN));
	json_real(json, "highest_load_unchanged", whatif->headroom_now.load ?: NAN);
	json_end(json);
}

void json_whatif(const struct output *output, const struct whatif *whatif)
{
	const struct model *model = &whatif->model;
	const struct prediction *prediction = &whatif->prediction,
				*baseline = &whatif->baseline.modelled;
	struct json *json = &(struct json){ output->file };

	json_begin_object(json, NULL);
	json_begin_lines(json, "runs");
	for (size_t i = 0; i < whatif->run_count; i++)
		json_put_run(json, NULL, whatif->runs[i], model);
	json_end(json);
	json_break(json);
	json_count(json, "requests", model->traffic.counted);
	json_count(json, "closed_loop_clients", (int64_t)model->traffic.clients ?: UNKNOWN);
	json_put_cost_model(json, "cost_model", model);
	json_break(json);
	json_begin_object(json, "change");
	json_scenario_members(json, model, &prediction->scenario);
	json_real(json, "load", prediction->scenario.load);
	json_count(json, "replicas",
		   prediction->scenario.replicas   ?:
			   model->traffic.replicas ?:
						     UNKNOWN);
	json_end(json);
	put_figures(json, "observed", &whatif->baseline.observed);
	put_figures(json, "baseline", baseline->has_figures ? &baseline->figures : NULL);
	put_figures(json, "predicted", prediction->has_figures ? &prediction->figures : NULL);
	json_break(json);
	json_begin_object(json, "cache_hit_share");
	json_real(json, "observed", scenario_hit_share(model, &UNCHANGED));
	json_real(json, "predicted",
		  prediction->has_figures ? scenario_hit_share(model, &prediction->scenario) : NAN);
	json_end(json);
	json_break(json);
	json_text(json, "reason", prediction->has_figures ? NULL : prediction->refusal);
	json_doubts_members(json, prediction);
	json_break(json);
	put_objectives(json, whatif);
	json_end_line(json);
}
