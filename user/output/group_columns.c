/* Lists the columns of a group. */
#include "output/group_columns.h"

#include <stdio.h>

static struct group_column *add_number(struct group_columns *columns, const char *name,
				       const char *suffix, enum field_kind kind, int64_t number)
{
	struct group_column *column = &columns->all[columns->count++];

	*column = (struct group_column){ .kind = kind, .number = number };
	snprintf(column->name, sizeof(column->name), "%s%s", name, suffix);
	return column;
}

static void add_text(struct group_columns *columns, const char *name, const char *text)
{
	add_number(columns, name, "", KIND_TEXT, UNKNOWN)->text = text;
}

static void add_keys(struct group_columns *columns, const struct grouping *grouping,
		     const struct record_group *group)
{
	if (grouping->interval_ns)
		add_number(columns, "start_time", "", KIND_TIME, group->start_unix_ns);
	for (size_t i = 0; i < grouping->count; i++) {
		const struct field_info *info = &fields[grouping->fields[i]];
		const struct group_key *key = &group->keys[i];

		if (info->kind == KIND_TEXT) {
			add_text(columns, info->name, key->text);
		} else if (grouping_has_buckets(grouping->fields[i])) {
			add_number(columns, info->name, "_from", info->kind, key->from);
			add_number(columns, info->name, "_below", info->kind, key->until);
		} else {
			add_number(columns, info->name, "", info->kind, key->from);
		}
	}
}

void group_columns_fill(struct group_columns *columns, const struct groups *groups,
			const struct record_group *group)
{
	bool has_objectives = groups->objectives->count;
	char suffix[16];

	columns->count = 0;
	add_keys(columns, groups->grouping, group);
	add_text(columns, "class", class_names[group->kind]);
	add_number(columns, "is_rest", "", KIND_FLAG, group->is_rest);
	add_number(columns, "requests", "", KIND_COUNT, group->requests);
	add_number(columns, "ok", "", KIND_COUNT, group->ok);
	add_number(columns, "without_token", "", KIND_COUNT, group->without_token);
	add_number(columns, "judged", "", KIND_COUNT, has_objectives ? group->judged : UNKNOWN);
	add_number(columns, "good", "", KIND_COUNT, has_objectives ? group->good : UNKNOWN);
	add_text(columns, "commonest_cause", cause_id(commonest_cause(group->causes)));
	for (size_t row = 0; row < GROUP_ROWS; row++) {
		const char *name = fields[group_fields[row]].name;

		for (size_t i = 0; i < PERCENTILES; i++) {
			snprintf(suffix, sizeof(suffix), "_p%d", percentiles[i]);
			add_number(columns, name, suffix, KIND_DURATION,
				   group->rows[row].percentile_us[i]);
		}
		add_number(columns, name, "_estimates", KIND_COUNT, group->rows[row].estimates);
	}
}
