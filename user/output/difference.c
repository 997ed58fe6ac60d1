#include "output/difference.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "output/conditions.h"
#include "output/json/members.h"
#include "output/text/table.h"
#include "gpu/usage.h"

#define WARNING_BYTES 256
/* By how much two runs' loads may differ, and still be alike. */
#define LENGTH_RATIO 1.15
#define LOAD_RATIO 1.3
#define SATURATED_RATIO 2 /* of concurrency alone: a full server's rate cannot rise */
#define SHARE_SPREAD 0.1
#define FAILURE_SPREAD 0.02

enum { WARNING_FAILURES = CONDITIONS, WARNING_SAMPLING, WARNINGS };

static bool is_far(double a, double b, double ratio)
{
	return a > b * ratio || b > a * ratio;
}

/* A closed loop holds its concurrency and an open one its rate. The other follows the server. */
static bool loads_differ(const struct workload *a, const struct workload *b)
{
	double before = workload_mean_in_flight(a), after = workload_mean_in_flight(b);

	return is_far(before, after, SATURATED_RATIO) ||
	       (is_far(before, after, LOAD_RATIO) &&
		is_far(workload_arrivals_per_s(a), workload_arrivals_per_s(b), LOAD_RATIO));
}

static bool matters(enum condition_kind kind, const struct workload *a, const struct workload *b)
{
	if (kind == CONDITION_PROMPTS)
		return is_far(extent_mean(&a->prompts), extent_mean(&b->prompts), LENGTH_RATIO);
	if (kind == CONDITION_OUTPUTS)
		return is_far(extent_mean(&a->outputs), extent_mean(&b->outputs), LENGTH_RATIO);
	if (kind == CONDITION_CACHE)
		return fabs(workload_cache_hit_share(a) - workload_cache_hit_share(b)) >
		       SHARE_SPREAD;
	return (kind != CONDITION_ARRIVALS && kind != CONDITION_CONCURRENCY) || loads_differ(a, b);
}

static bool was_asked_otherwise(enum condition_kind kind, const struct run *const runs[2])
{
	return (kind == CONDITION_CONCURRENCY &&
		runs[0]->load.concurrency != runs[1]->load.concurrency) ||
	       (kind == CONDITION_ARRIVALS &&
		runs[0]->load.mean_gap_ns != runs[1]->load.mean_gap_ns);
}

static double tokenless_share(const struct summary *summary)
{
	return (double)summary->waiters / (double)summary->requests;
}

/* Why the runs may not be comparable, or NULL. */
static const char *warning_text(char to[WARNING_BYTES], const struct difference *difference,
				int warning)
{
	const struct workload *a = summary_workload(difference->summaries[0]),
			      *b = summary_workload(difference->summaries[1]);
	double shares[2] = { tokenless_share(difference->summaries[0]),
			     tokenless_share(difference->summaries[1]) };
	char before[CONDITION_BYTES], after[CONDITION_BYTES];

	if (warning == WARNING_FAILURES) {
		snprintf(
			to, WARNING_BYTES,
			"requests with no token, which no percentile holds: %.0f%% before, and %.0f%% after",
			shares[0] * 100, shares[1] * 100);
		return fabs(shares[0] - shares[1]) > FAILURE_SPREAD ? to : NULL;
	}
	if (warning == WARNING_SAMPLING)
		return !difference->runs[0]->gpu->devices != !difference->runs[1]->gpu->devices ?
			       "--gpu: only one run had it, and in the other prefill includes the first sample" :
			       NULL;
	if (!condition_text(before, warning, difference->runs[0], a) ||
	    !condition_text(after, warning, difference->runs[1], b) || !strcmp(before, after) ||
	    !(matters(warning, a, b) || was_asked_otherwise(warning, difference->runs)))
		return NULL;
	snprintf(to, WARNING_BYTES, "%s: %s before, and %s after", condition_names[warning], before,
		 after);
	return to;
}

static bool is_shown(const struct change *row)
{
	return MAX(row[0].before_us, row[0].after_us) > 0 ||
	       MAX(row[1].before_us, row[1].after_us) > 0;
}

static void put_change(const struct output *output, const char *label, const struct change *change)
{
	char before[CELL_BYTES], after[CELL_BYTES];
	FILE *file = output->file;

	fprintf(file, "%s%-16s %9s %9s", style(output, change_is_sure(change) ? "\033[1m" : ""),
		label, time_cell(before, change->before_us), time_cell(after, change->after_us));
	if (known(change->before_us) && known(change->after_us))
		fprintf(file, " %+9.1f", (double)(change->after_us - change->before_us) / 1000);
	if (known(change->low_us))
		fprintf(file, "   %+.1f to %+.1f%s", (double)change->low_us / 1000,
			(double)change->high_us / 1000, change_is_sure(change) ? " *" : "");
	fprintf(file, "%s\n", style(output, "\033[0m"));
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

		if (split_rows[row].field == split_rows[row].component &&
		    split_rows[row].field != F_UNATTRIBUTED && moved_us > most_us) {
			most_us = moved_us;
			cause = label_of(label, split_rows[row].field, false);
		}
	}
	if (!known(ttft->low_us))
		fputs("\nThere are too few requests to tell a change from chance.\n", file);
	else if (!change_is_sure(ttft))
		fputs("\nThe median TTFT did not change by more than chance could.\n", file);
	else
		fprintf(file, "\nThe median TTFT %s by %.1f ms%s%s.\n",
			change_us < 0 ? "fell" : "rose", (double)llabs(change_us) / 1000,
			cause ? ", most of all in " : "", cause ?: "");
}

void table_difference(const struct output *output, const struct difference *difference)
{
	const struct changes *changes = &difference->changes;
	const char *heading = "\nThe runs also differ in these, which may be the cause:\n";
	FILE *file = output->file;
	char text[WARNING_BYTES];

	for (size_t i = 0; i < 2; i++) {
		fputs(i ? "After: " : "Before: ", file);
		table_run(file, difference->runs[i]);
		table_conditions(file, &(struct totals){ difference->summaries[i],
							 &difference->runs[i], 1 });
	}
	fprintf(file, "%" PRId64 " requests before, and %" PRId64 " after (%s)\n",
		changes->before_count, changes->after_count, changes->kind);
	for (size_t i = 0; i < CHANGE_PERCENTILES; i++) {
		fprintf(file, "\n%sp%d, in ms %16s %9s %9s   95%% interval%s\n",
			style(output, "\033[1m"), percentiles[i], "before", "after", "change",
			style(output, "\033[0m"));
		for (size_t row = 0; row < SUMMARY_ROWS; row++) {
			bool is_part = row < SPLIT_ROWS &&
				       split_rows[row].field != split_rows[row].component;

			if (is_shown(changes->rows[row]) &&
			    !(is_part && split_rows[row].component == F_NETWORK))
				put_change(output,
					   row == ROW_TTFT ? "TTFT" :
					   row == ROW_TPOT ? "TPOT" :
							     label_of(text, summary_field(row),
								      is_part),
					   &changes->rows[row][i]);
		}
	}
	put_verdict(file, changes);
	fputs("* The interval leaves out zero. It allows for chance within a run, and not between runs.\n",
	      file);
	for (int warning = 0; warning < WARNINGS; warning++) {
		const char *line = warning_text(text, difference, warning);

		if (line) {
			fprintf(file, "%s  %s\n", heading, line);
			heading = "";
		}
	}
}

static void change_member(FILE *file, char before, int percent, const struct change *change)
{
	bool has_both = known(change->before_us) && known(change->after_us);
	char key[8];

	snprintf(key, sizeof(key), "p%d", percent);
	put_key(file, before, key);
	number_member(file, '{', "before", KIND_DURATION, change->before_us);
	number_member(file, ',', "after", KIND_DURATION, change->after_us);
	number_member(file, ',', "change", KIND_DURATION,
		      has_both ? change->after_us - change->before_us : UNKNOWN);
	number_member(file, ',', "low", KIND_DURATION, change->low_us);
	number_member(file, ',', "high", KIND_DURATION, change->high_us);
	fputc('}', file);
}

void json_difference(const struct output *output, const struct difference *difference)
{
	const struct changes *changes = &difference->changes;
	const char *separator = "";
	FILE *file = output->file;
	char text[WARNING_BYTES];

	text_member(file, '{', "kind", changes->kind);
	for (size_t i = 0; i < 2; i++) {
		put_key(file, ',', i ? "after" : "before");
		number_member(file, '{', "count", KIND_COUNT,
			      i ? changes->after_count : changes->before_count);
		put_key(file, ',', "run");
		json_put_run(file, difference->runs[i]);
		put_key(file, ',', "workload");
		json_put_workload(file, summary_workload(difference->summaries[i]));
		fputc('}', file);
	}
	put_key(file, ',', "changes");
	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		put_key(file, row ? ',' : '{', fields[summary_field(row)].name);
		for (size_t i = 0; i < CHANGE_PERCENTILES; i++)
			change_member(file, i ? ',' : '{', percentiles[i], &changes->rows[row][i]);
		fputc('}', file);
	}
	fputs("},\"warnings\":[", file);
	for (int warning = 0; warning < WARNINGS; warning++) {
		const char *line = warning_text(text, difference, warning);

		if (line) {
			fputs(separator, file);
			put_string(file, line);
			separator = ",";
		}
	}
	fputs("]}\n", file);
}
