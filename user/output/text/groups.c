/* The section for --by and --interval: a row for each group of requests. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/sections.h"
#include "output/values.h"

#define LEAST_LABEL_WIDTH 12
#define MOST_LABEL_WIDTH 24
#define LABEL_BYTES 512
#define ROW_FORMAT " %8s %8s %7s %7s %7s   %7s %8s %7s"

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

/* Writes a group's label, or the column's heading if group is NULL. Returns its width. */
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

/* A long label gets a line of its own, because labels may differ only at their ends. */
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

	/* group->rows follows group_fields: TTFT, network, queue, frontend, prefill. */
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
			fprintf(file, "\n%s%-*s%21s%-24s%s\n", style(output, BOLD), room + 1,
				titles[group->kind], "", "TTFT ms", "p95 ms");
			put_label(file, groups, NULL, room);
			fprintf(file, ROW_FORMAT "%s%s\n", "requests", "no token", "p50", "p95",
				"p99", "queue", "frontend", "prefill",
				groups->objectives->count ? "   good" : "", style(output, PLAIN));
		}
		put_label(file, groups, group, room);
		put_row(file, groups, group);
	}
}
