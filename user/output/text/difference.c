/* The text of ttft diff: how each part of TTFT changed between two runs. */
#include <inttypes.h>
#include <stdlib.h>

#include "output/difference.h"
#include "output/text/cells.h"
#include "output/text/sections.h"
#include "output/values.h"

static bool is_shown(const struct change *row)
{
	for (size_t i = 0; i < PERCENTILES; i++)
		if (MAX(row[i].before_us, row[i].after_us) > 0)
			return true;
	return false;
}

/* A change that rounds to nothing is shown as +0.0, whatever its sign. */
static double shown_ms(int64_t change_us)
{
	return llabs(change_us) < 50 ? 0 : (double)change_us / 1000;
}

static void put_change(const struct output *output, const char *label, const struct change *change)
{
	char before[CELL_BYTES], after[CELL_BYTES];
	FILE *file = output->file;

	fprintf(file, "%s%-16s %9s %9s", style(output, change_is_sure(change) ? BOLD : ""), label,
		time_cell(before, change->before_us), time_cell(after, change->after_us));
	if (known(change->before_us) && known(change->after_us))
		fprintf(file, " %+9.1f", shown_ms(change->after_us - change->before_us));
	if (known(change->low_us))
		fprintf(file, "   %+.1f to %+.1f%s", shown_ms(change->low_us),
			shown_ms(change->high_us), change_is_sure(change) ? " *" : "");
	fprintf(file, "%s\n", style(output, PLAIN));
}

static void put_verdict(FILE *file, const struct changes *changes)
{
	const struct change *ttft = changes->rows[ROW_TTFT];
	int64_t change_us = ttft->after_us - ttft->before_us, most_us = 0;
	const char *cause = NULL;
	char label[32];

	for (size_t row = 0; row < SPLIT_ROWS; row++) {
		const struct change *part = changes->rows[row];
		int64_t moved_us = change_is_sure(part) ? (part->after_us - part->before_us) *
								  (change_us < 0 ? -1 : 1) :
							  0;

		if (part_is_component(&split_rows[row]) &&
		    split_rows[row].field != F_UNATTRIBUTED && moved_us > most_us) {
			most_us = moved_us;
			cause = label_of(label, split_rows[row].field, false);
		}
	}
	if (!known(ttft->low_us))
		fputs("\nThere are too few requests to tell a change from chance.\n", file);
	else if (!change_is_sure(ttft))
		fputs("\nThe change in median TTFT is small enough to be chance.\n", file);
	else
		fprintf(file, "\nThe median TTFT %s by %.1f ms%s%s.\n",
			change_us < 0 ? "fell" : "rose", (double)llabs(change_us) / 1000,
			cause ? ", most of all in " : "", cause ?: "");
}

static const char *row_label(char to[32], size_t row, bool is_part)
{
	if (row == ROW_TTFT || row == ROW_TPOT)
		return row == ROW_TTFT ? "TTFT" : "TPOT";
	return row == ROW_MAX_ITL ? "longest gap" : label_of(to, summary_field(row), is_part);
}

static void put_settings(FILE *file, const struct difference *difference)
{
	struct changed_setting changed[LIMITS];
	size_t count = settings_changed(difference, changed);
	char before[CELL_BYTES], after[CELL_BYTES];

	for (size_t i = 0; i < count; i++)
		fprintf(file, "%s  %s: %s before, and %s after\n",
			i ? "" : "Settings that changed:\n", changed[i].name,
			limit_cell(before, changed[i].values[0], changed[i].sources[0]),
			limit_cell(after, changed[i].values[1], changed[i].sources[1]));
}

void table_difference(const struct output *output, const struct difference *difference)
{
	const struct changes *changes = &difference->changes;
	const char *heading =
		"\nThe runs also differ in these conditions, which may explain the change:\n";
	FILE *file = output->file;
	char text[MISMATCH_BYTES];

	for (size_t i = 0; i < 2; i++) {
		fputs(i ? "After: " : "Before: ", file);
		table_run(file, difference->runs[i]);
		table_conditions(file, &(struct totals){ difference->summaries[i],
							 &difference->runs[i], 1 });
	}
	put_settings(file, difference);
	fprintf(file, "%" PRId64 " requests before, and %" PRId64 " after (%s)\n",
		changes->before_count, changes->after_count, changes->kind);
	for (size_t i = 0; i < PERCENTILES; i++) {
		fprintf(file, "\n%sp%d, in ms %16s %9s %9s   95%% interval%s\n",
			style(output, BOLD), percentiles[i], "before", "after", "change",
			style(output, PLAIN));
		for (size_t row = 0; row < SUMMARY_ROWS; row++) {
			bool is_part = row < SPLIT_ROWS && !part_is_component(&split_rows[row]);

			if (is_shown(changes->rows[row]) &&
			    !(is_part && split_rows[row].component == F_NETWORK))
				put_change(output, row_label(text, row, is_part),
					   &changes->rows[row][i]);
		}
	}
	put_verdict(file, changes);
	fputs("* The interval excludes zero. It covers the noise within each run, but not drift between runs.\n",
	      file);
	for (int mismatch = 0; mismatch < MISMATCHES; mismatch++) {
		const char *line = mismatch_text(text, difference, mismatch);

		if (line) {
			fprintf(file, "%s  %s\n", heading, line);
			heading = "";
		}
	}
}
