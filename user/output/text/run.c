/* The lines that open a report: what was traced, when, and under which conditions. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/conditions.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

void table_run(FILE *file, const struct run *run)
{
	char server[256], safe[256], time[TIME_TEXT_BYTES];

	if (!known(run->pid) && !run->is_bench)
		return;
	snprintf(server, sizeof(server), "ttft bench (seed %" PRId64 ")", run->load.seed);
	fprintf(file, "%s on %s\n",
		run->is_bench ? server : describe_server(server, sizeof(server), run),
		text_for_terminal(safe, sizeof(safe), run->host ?: "an unknown host"));
	format_time(time, run->start_unix_ns);
	fprintf(file, "%.1f s from %.10s %.8s UTC", (double)run->duration_ns / NS_PER_S, time,
		time + strlen("2026-01-31T"));
	for (size_t i = 0; i < run->label_count; i++) {
		fprintf(file, ", %s=", text_for_terminal(safe, sizeof(safe), run->labels[i].key));
		fputs(text_for_terminal(safe, sizeof(safe), run->labels[i].value), file);
	}
	fputc('\n', file);
}

static const char *agreed_text(char to[CONDITION_BYTES], enum condition_kind kind,
			       const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	const char *first = condition_text(to, kind, totals->runs[0], workload) ?: "unknown";
	char other[CONDITION_BYTES];

	for (size_t i = 1; i < totals->run_count; i++)
		if (strcmp(first, condition_text(other, kind, totals->runs[i], workload) ?:
					  "unknown") != 0)
			return "varies";
	return first;
}

void table_conditions(FILE *file, const struct totals *totals)
{
	char text[CONDITION_BYTES];
	int column = 0;

	for (enum condition_kind kind = 0; kind < CONDITIONS; kind++) {
		const char *value = agreed_text(text, kind, totals);

		if (column &&
		    column + strlen("; : ") + strlen(condition_names[kind]) + strlen(value) >
			    COLUMNS) {
			fputc('\n', file);
			column = 0;
		}
		column += fprintf(file, "%s%s: %s", column ? "; " : "  ", condition_names[kind],
				  value);
	}
	fputc('\n', file);
}
