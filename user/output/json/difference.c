/* The JSON document of ttft diff. */
#include "output/difference.h"
#include "output/json/objects.h"

static void put_change(struct json *json, int percent, const struct change *change)
{
	bool has_both = known(change->before_us) && known(change->after_us);
	char key[8];

	snprintf(key, sizeof(key), "p%d", percent);
	json_begin_object(json, key);
	json_duration(json, "before", change->before_us);
	json_duration(json, "after", change->after_us);
	json_duration(json, "change", has_both ? change->after_us - change->before_us : UNKNOWN);
	json_duration(json, "low", change->low_us);
	json_duration(json, "high", change->high_us);
	json_end(json);
}

static void put_settings(struct json *json, const struct difference *difference)
{
	struct changed_setting changed[LIMITS];
	size_t count = settings_changed(difference, changed);

	json_begin_object(json, "settings");
	for (size_t i = 0; i < count; i++) {
		json_begin_object(json, changed[i].name);
		json_count(json, "before", changed[i].values[0]);
		json_count(json, "after", changed[i].values[1]);
		json_end(json);
	}
	json_end(json);
}

void json_difference(const struct output *output, const struct difference *difference)
{
	const struct changes *changes = &difference->changes;
	struct json *json = &(struct json){ output->file };
	char text[MISMATCH_BYTES];

	json_begin_object(json, NULL);
	json_text(json, "kind", changes->kind);
	for (size_t i = 0; i < 2; i++) {
		json_begin_object(json, i ? "after" : "before");
		json_count(json, "count", i ? changes->after_count : changes->before_count);
		json_put_run(json, "run", difference->runs[i], difference->models[i]);
		json_put_workload(json, "workload", summary_workload(difference->summaries[i]));
		json_end(json);
	}
	put_settings(json, difference);
	json_begin_object(json, "changes");
	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		json_begin_object(json, fields[summary_field(row)].name);
		for (size_t i = 0; i < PERCENTILES; i++)
			put_change(json, percentiles[i], &changes->rows[row][i]);
		json_end(json);
	}
	json_end(json);
	json_begin_array(json, "warnings");
	for (int mismatch = 0; mismatch < MISMATCHES; mismatch++) {
		const char *line = mismatch_text(text, difference, mismatch);

		if (line)
			json_text(json, NULL, line);
	}
	json_end(json);
	json_end_line(json);
}
