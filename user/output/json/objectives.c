/* The results of --slo, as JSON. */
#include "output/goodput.h"
#include "output/json/objects.h"

static void put_objective(struct json *json, const struct attainment *attainment, size_t index)
{
	const struct objective *objective = &attainment->objectives->all[index];
	enum judgement judgement = attainment_of(attainment, index);

	json_begin_object(json, NULL);
	json_text(json, "field", fields[objective->field].name);
	json_real(json, "percentile", (double)objective->percentile_ppm * 100 / WHOLE_PPM);
	json_duration(json, "limit_ms", objective->limit_us);
	json_flag(json, "met", judgement == JUDGED_NOT ? UNKNOWN : judgement == JUDGED_GOOD);
	for (enum record_class kind = 0; kind < CLASSES; kind++) {
		const struct standing *standing = &attainment->standings[index][kind];

		if (!standing->count) {
			json_null(json, class_names[kind]);
			continue;
		}
		json_begin_object(json, class_names[kind]);
		json_count(json, "count", standing->count);
		json_count(json, "over", standing->over);
		json_count(json, "without_token", standing->without_token);
		json_duration(json, "observed_ms", standing->observed_us);
		json_end(json);
	}
	json_end(json);
}

void json_put_objectives(struct json *json, const char *key, const struct totals *totals)
{
	if (!totals->attainment) {
		json_null(json, key);
		return;
	}

	struct goodput goodput = goodput_of(totals);

	json_begin_object(json, key);
	json_count(json, "judged", goodput.judged);
	json_count(json, "good", goodput.good);
	json_real(json, "good_share", goodput.share);
	json_real(json, "goodput_per_s", goodput.per_s);
	json_begin_array(json, "objectives");
	for (size_t i = 0; i < totals->attainment->objectives->count; i++)
		put_objective(json, totals->attainment, i);
	json_end(json);
	json_end(json);
}
