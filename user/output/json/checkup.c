/* The JSON document of ttft doctor. */
#include "output/checkup.h"
#include "output/json/objects.h"

void json_checkup(const struct output *output, const struct checkup *checkup, const char *version)
{
	struct json *json = &(struct json){ output->file };

	json_begin_object(json, NULL);
	json_text(json, "version", version);
	json_flag(json, "can_attach", checkup_passes(checkup));
	json_begin_array(json, "checks");
	for (size_t i = 0; i < checkup->count; i++) {
		const struct check *check = &checkup->checks[i];

		json_break(json);
		json_begin_object(json, NULL);
		json_text(json, "name", check->name);
		json_text(json, "verdict", verdict_name(check->verdict));
		json_text(json, "finding", check->finding);
		json_text(json, "cure", check->hint);
		json_end(json);
	}
	json_break(json);
	json_end(json);
	json_end_line(json);
}
