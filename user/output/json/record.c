/* A request's record, as JSON. */
#include "output/json/objects.h"

static void put_estimated_names(struct json *json, const char *key, const struct record *record)
{
	json_begin_array(json, key);
	for (enum field field = 0; field < FIELDS; field++)
		if (record->estimated[field])
			json_text(json, NULL, fields[field].name);
	json_end(json);
}

void json_put_record(struct json *json, const char *key, const struct output *output,
		     const struct record *record)
{
	json_begin_object(json, key);
	for (size_t i = 0; column_at(output, i) < FIELDS; i++) {
		enum field field = column_at(output, i);
		const struct field_info *info = &fields[field];

		if (info->kind == KIND_TEXT)
			json_text(json, info->name, record->text[field]);
		else if (info->kind == KIND_NAMES)
			put_estimated_names(json, info->name, record);
		else
			json_number(json, info->name, info->kind, record->number[field]);
	}
	json_end(json);
}
