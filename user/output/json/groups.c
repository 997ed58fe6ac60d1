/* The groups of --by and --interval, as JSON. */
#include "output/group_columns.h"
#include "output/json/members.h"

void json_put_groups(FILE *file, const struct totals *totals, const char *separator)
{
	struct group_columns columns;

	for (const struct record_group *group = totals->groups ? totals->groups->all : NULL; group;
	     group = group->hh.next) {
		group_columns_fill(&columns, totals->groups, group);
		for (size_t i = 0; i < columns.count; i++) {
			const struct group_column *column = &columns.all[i];

			if (column->kind == KIND_TEXT)
				text_member(file, i ? ',' : '{', column->name, column->text);
			else
				number_member(file, i ? ',' : '{', column->name, column->kind,
					      column->number);
		}
		fprintf(file, "}%s", group->hh.next ? separator : "\n");
	}
}
