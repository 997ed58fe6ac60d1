/* Asks the model for each curve, and writes its points. */
#include "output/html/curves.h"

static void put_points(struct json *json, const char *key, const struct curve *curve)
{
	json_begin_array(json, key);
	for (size_t i = 0; i < curve->count; i++) {
		json_begin_array(json, NULL);
		json_real(json, NULL, curve->points[i].value);
		json_real(json, NULL, curve->points[i].p99_us / 1000);
		json_end(json);
	}
	json_end(json);
}

void html_curves_put(struct json *json, const char *key, const struct advisor *advisor)
{
	const struct prediction *change = advisor_change(advisor);
	struct curve curve;

	if (!advisor || !advisor->is_trusted) {
		json_null(json, key);
		return;
	}

	const struct model *model = &advisor->model;
	enum limit limit =
		change ? advisor->advice.limit : most_binding(&advisor->baseline.modelled);

	json_begin_object(json, key);
	curve_of_load(&curve, model, &UNCHANGED);
	put_points(json, "by_load", &curve);
	if (change) {
		curve_of_load(&curve, model, &change->scenario);
		put_points(json, "by_load_changed", &curve);
	}
	if (limit < LIMITS) {
		json_text(json, "setting", limit_name(&model->engine->limits[limit]));
		curve_of_limit(&curve, model, change ? &change->scenario : &UNCHANGED, limit);
		put_points(json, "by_setting", &curve);
	}
	json_end(json);
}
