#include "output/groups.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/json/members.h"
#include "output/text/table.h"

#define LEAST_LABEL_WIDTH 12
#define MOST_LABEL_WIDTH 24
#define LABEL_BYTES 512
#define ROW_FORMAT " %8s %8s %7s %7s %7s   %7s %8s %7s"

/* JSON and CSV have the same columns, which this writes in one of three ways. */
struct columns {
	FILE *file;
	enum { AS_JSON, AS_CSV_HEADER, AS_CSV } way;
	int count;
};

/* Returns whether the value is still to be written. */
static bool begin(struct columns *columns, const char *name, const char *suffix)
{
	bool is_first = !columns->count++;

	if (columns->way == AS_JSON)
		fprintf(columns->file, "%c\"%s%s\":", is_first ? '{' : ',', name, suffix);
	else
		fprintf(columns->file, "%s%s%s", is_first ? "" : ",",
			columns->way == AS_CSV ? "" : name, columns->way == AS_CSV ? "" : suffix);
	return columns->way != AS_CSV_HEADER;
}

static void text_column(struct columns *columns, const char *name, const char *text)
{
	if (!begin(columns, name, ""))
		return;
	if (columns->way == AS_JSON)
		put_string(columns->file, text);
	else if (text)
		csv_put_text(columns->file, text);
}

static void number_column(struct columns *columns, const char *name, const char *suffix,
			  enum field_kind kind, int64_t number)
{
	if (!begin(columns, name, suffix))
		return;
	if (known(number))
		put_number(columns->file, kind, number);
	else if (columns->way == AS_JSON)
		fputs("null", columns->file);
}

static void put_keys(struct columns *columns, const struct grouping *grouping,
		     const struct record_group *group)
{
	char time[TIME_TEXT_BYTES];

	if (grouping->interval_ns)
		text_column(columns, "start_time",
			    known(group->start_unix_ns) ? format_time(time, group->start_unix_ns) :
							  NULL);
	for (size_t i = 0; i < grouping->count; i++) {
		const struct field_info *info = &fields[grouping->fields[i]];
		bool has_buckets = grouping_has_buckets(grouping->fields[i]);

		if (info->kind == KIND_TEXT)
			text_column(columns, info->name, group->keys[i].text);
		else
			number_column(columns, info->name, has_buckets ? "_from" : "", info->kind,
				      group->keys[i].from);
		if (has_buckets)
			number_column(columns, info->name, "_below", info->kind,
				      group->keys[i].until);
	}
}

static void put_columns(struct columns columns, const struct groups *groups,
			const struct record_group *group)
{
	bool has_objectives = groups->objectives->count;
	char suffix[16];

	put_keys(&columns, groups->grouping, group);
	text_column(&columns, "class", class_names[group->kind]);
	number_column(&columns, "is_rest", "", KIND_FLAG, group->is_rest);
	number_column(&columns, "requests", "", KIND_COUNT, group->requests);
	number_column(&columns, "ok", "", KIND_COUNT, group->ok);
	number_column(&columns, "without_token", "", KIND_COUNT, group->without_token);
	number_column(&columns, "judged", "", KIND_COUNT, has_objectives ? group->judged : UNKNOWN);
	number_column(&columns, "good", "", KIND_COUNT, has_objectives ? group->good : UNKNOWN);
	text_column(&columns, "commonest_cause", cause_ids[commonest_cause(group->causes)]);
	for (size_t row = 0; row < GROUP_ROWS; row++) {
		const char *name = fields[group_fields[row]].name;

		for (size_t i = 0; i < PERCENTILES; i++) {
			snprintf(suffix, sizeof(suffix), "_p%d", percentiles[i]);
			number_column(&columns, name, suffix, KIND_DURATION,
				      group->rows[row].percentile_us[i]);
		}
		number_column(&columns, name, "_estimates", KIND_COUNT, group->rows[row].estimates);
	}
	fputs(columns.way == AS_JSON ? "}" : "\n", columns.file);
}

void json_put_groups(FILE *file, const struct totals *totals, const char *separator)
{
	for (const struct record_group *group = totals->groups ? totals->groups->all : NULL; group;
	     group = group->hh.next) {
		put_columns((struct columns){ file, AS_JSON }, totals->groups, group);
		fputs(group->hh.next ? separator : "\n", file);
	}
}

void csv_put_groups(FILE *file, const struct totals *totals)
{
	put_columns((struct columns){ file, AS_CSV_HEADER }, totals->groups,
		    &(struct record_group){});
	for (const struct record_group *group = totals->groups->all; group; group = group->hh.next)
		put_columns((struct columns){ file, AS_CSV }, totals->groups, group);
}

static void put_key_label(FILE *label, enum field field, const struct group_key *key)
{
	char safe[LABEL_BYTES];

	if (key->text || !known(key->from))
		fputs(key->text ? text_for_terminal(safe, sizeof(safe), key->text) : "-", label);
	else if (fields[field].kind == KIND_DURATION)
		fprintf(label, "%" PRId64 "-%" PRId64 " ms", key->from / 1000, key->until / 1000);
	else if (known(key->until) && key->until > key->from + 1)
		fprintf(label, "%" PRId64 "-%" PRId64, key->from, key->until - 1);
	else
		put_number(label, fields[field].kind, key->from);
}

/* With no group, it gives the heading. Returns its width. */
static int label_group(char to[LABEL_BYTES], const struct groups *groups,
		       const struct record_group *group)
{
	const struct grouping *grouping = groups->grouping;
	FILE *label = fmemopen(memset(to, 0, LABEL_BYTES), LABEL_BYTES - 1, "w");
	char time[TIME_TEXT_BYTES];
	int width = 0;

	if (group && group->is_rest)
		fputs("(all others)", label);
	else if (grouping->interval_ns && (!group || !known(group->start_unix_ns)))
		fputs(group ? "-" : "time (UTC)", label);
	else if (grouping->interval_ns)
		fprintf(label, "%.5s %.*s",
			format_time(time, group->start_unix_ns) + strlen("2026-"),
			grouping->interval_ns % NS_PER_S ? 12 : 8, time + strlen("2026-01-31T"));
	for (size_t i = 0; i < grouping->count && !(group && group->is_rest); i++) {
		fputs(i || grouping->interval_ns ? ", " : "", label);
		if (group)
			put_key_label(label, grouping->fields[i], &group->keys[i]);
		else
			fputs(fields[grouping->fields[i]].name, label);
	}
	fclose(label);
	for (const char *at = to; *at; utf8_next(&at))
		width++;
	return width;
}

/* One that is too long gets a line of its own, since its end may be all that tells it apart. */
static void put_label(FILE *file, const struct groups *groups, const struct record_group *group,
		      int room)
{
	char label[LABEL_BYTES], safe[LABEL_BYTES];
	int width = label_group(label, groups, group);

	fprintf(file, "%s%s%*s", text_for_terminal(safe, sizeof(safe), label),
		width > room ? "\n" : "", width > room ? room : room - width, "");
}

static void put_row(FILE *file, const struct groups *groups, const struct record_group *group)
{
	const int64_t *ttft_us = group->rows[0].percentile_us;
	char cells[8][CELL_BYTES];

	/* The rows are those of group_fields. */
	fprintf(file, ROW_FORMAT, count_cell(cells[0], group->requests),
		count_cell(cells[1], group->without_token), time_cell(cells[2], ttft_us[0]),
		time_cell(cells[3], ttft_us[1]), time_cell(cells[4], ttft_us[2]),
		time_cell(cells[5], group->rows[2].percentile_us[1]),
		time_cell(cells[6], group->rows[3].percentile_us[1]),
		time_cell(cells[7], group->rows[4].percentile_us[1]));
	if (groups->objectives->count && group->judged)
		fprintf(file, " %5.1f%%",
			floor(1000.0 * (double)group->good / (double)group->judged) / 10);
	fputc('\n', file);
}

void table_groups(const struct output *output, const struct totals *totals)
{
	static const char *const titles[CLASSES] = { "Streamed", "Not streamed", "At the client" };
	const struct groups *groups = totals->groups;
	const struct record_group *first = groups ? groups->all : NULL, *last = NULL;
	FILE *file = output->file;
	char label[LABEL_BYTES];
	int room = first ? MAX(label_group(label, groups, NULL), LEAST_LABEL_WIDTH) : 0;

	for (const struct record_group *group = first; group; group = group->hh.next)
		room = MAX(room, label_group(label, groups, group));
	room = MIN(room, MOST_LABEL_WIDTH);
	for (const struct record_group *group = first; group;
	     last = group, group = group->hh.next) {
		if (!last || last->kind != group->kind) {
			fprintf(file, "\n%s%-*s%21s%-24s%s\n", style(output, "\033[1m"), room + 1,
				titles[group->kind], "", "TTFT ms", "p95 ms");
			put_label(file, groups, NULL, room);
			fprintf(file, ROW_FORMAT "%s%s\n", "requests", "no token", "p50", "p95",
				"p99", "queue", "frontend", "prefill",
				groups->objectives->count ? "   good" : "",
				style(output, "\033[0m"));
		}
		put_label(file, groups, group, room);
		put_row(file, groups, group);
	}
}
