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

/* Beside a replica, a client's or a proxy's run says nothing of the conditions. */
static const char *agreed_text(char to[CONDITION_BYTES], enum condition_kind kind,
			       const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	const char *first = NULL;
	char other[CONDITION_BYTES];
	bool has_engine = false;

	for (size_t i = 0; i < totals->run_count; i++)
		has_engine |= totals->summary->joined && totals->runs[i]->engine;
	for (size_t i = 0; i < totals->run_count; i++) {
		if (has_engine && !totals->runs[i]->engine)
			continue;

		const char *text =
			condition_text(first ? other : to, kind, totals->runs[i], workload) ?:
				"unknown";

		if (first && strcmp(first, text) != 0)
			return "varies";
		first = first ?: text;
	}
	return first ?: "unknown";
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
