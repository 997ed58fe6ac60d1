/* The section on requests that were measured at a client, such as ttft bench. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

static void put_sweep(const struct output *output, const struct workload *workload)
{
	FILE *file = output->file;

	fprintf(file, "\n%s%-13s %8s %9s %14s   %s%s\n", style(output, BOLD), "prompt tokens",
		"counted", "requests", "median TTFT ms", "growth", style(output, PLAIN));
	for (size_t i = 0; i < workload->length_count; i++) {
		const struct length *length = &workload->lengths[i];
		double growth = workload_growth(workload, i);
		char counted[24] = "-", median[24] = "-";

		if (length->prompts.count)
			snprintf(counted, sizeof(counted), "%.0f", extent_mean(&length->prompts));
		if (known(length->median_ttft_us))
			snprintf(median, sizeof(median), "%.1f",
				 (double)length->median_ttft_us / 1000);
		fprintf(file, "%13" PRId64 " %8s %9" PRId64 " %14s", length->asked_tokens, counted,
			length->requests, median);
		if (!isnan(growth))
			fprintf(file, "   %.2fx, for %.2fx the tokens", growth,
				(double)length->asked_tokens / (double)length[-1].asked_tokens);
		fputc('\n', file);
	}
}

void table_client(const struct output *output, const struct summary *summary)
{
	static const struct {
		size_t row;
		const char *label;
	} rows[] = {
		{ ROW_BACKLOG, "backlog" },
		{ ROW_DNS, "DNS" },
		{ ROW_CONNECT, "connect" },
		{ ROW_TLS, "TLS" },
		{ ROW_TTFT, "TTFT" },
		{ ROW_CLIENT_DELAY, "  client delay" },
		{ ROW_PLANNED_TTFT, "all, from plan" },
		{ ROW_TPOT, "TPOT" },
	};
	const struct population *population = &summary->client;
	FILE *file = output->file;
	char title[48];

	if (!population->count)
		return;
	snprintf(title, sizeof(title), "%" PRId64 " at a client", population->count);
	fprintf(file, "\n%s%-19s p50 ms %9s %9s%s\n", style(output, BOLD), title, "p95", "p99",
		style(output, PLAIN));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct distribution *distribution = &population->rows[rows[i].row];

		if (!distribution->count)
			continue;
		fputs(style(output, rows[i].row == ROW_TTFT ? BOLD : ""), file);
		put_figures(file, rows[i].label, distribution);
		if (rows[i].row == ROW_TPOT)
			put_pace(file, distribution);
		else if (distribution->count < population->count)
			fprintf(file, "   of %" PRId64 " request%s", distribution->count,
				plural(distribution->count));
		fprintf(file, "%s\n", style(output, PLAIN));
	}
	if (population->rows[ROW_TPOT].estimates)
		fputs("~ Estimated. The server gave no token count, so each streamed event counts as one token.\n",
		      file);
	if (population->rows[ROW_TTFT].estimates)
		fprintf(file,
			"~ Estimated. ttft bench itself was paused while %" PRId64
			" waited for a first token.\n",
			population->rows[ROW_TTFT].estimates);
	if (summary->workloads[SIDE_CLIENT].length_count > 1)
		put_sweep(output, &summary->workloads[SIDE_CLIENT]);
}
