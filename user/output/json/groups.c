/* A group of --by or --interval, as JSON. */
#include "output/group_columns.h"
#include "output/json/objects.h"

void json_group_members(struct json *json, const struct groups *groups,
			const struct record_group *group)
{
	struct group_columns columns;

	group_columns_fill(&columns, groups, group);
	for (size_t i = 0; i < columns.count; i++) {
		const struct group_column *column = &columns.all[i];

		if (column->kind == KIND_TEXT)
			json_text(json, column->name, column->text);
		else
			json_number(json, column->name, column->kind, column->number);
	}
}
