/* The sections with a row for each proxy, and for each replica. */
#include <inttypes.h>
#include <math.h>

#include "analysis/hops/fleet.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define NAME_FORMAT "%-38.38s"

static void put_percentiles(FILE *file, const struct hop_tally *tally, enum tally_time time)
{
	struct distribution distribution = tally_distribution(tally, time);
	char cells[2][CELL_BYTES];

	fprintf(file, " %8s %8s%s", time_cell(cells[0], distribution.percentile_us[0]),
		time_cell(cells[1], distribution.percentile_us[PERCENTILES - 1]),
		distribution.estimates ? "~" : "");
}

void table_proxies(const struct output *output, const struct hops *hops)
{
	const struct hop_source *source = next_proxy(hops, NULL);
	char name[SOURCE_NAME_BYTES];

	if (source)
		fprintf(output->file, "\n%s" NAME_FORMAT " %8s %8s %17s %17s%s\n",
			style(output, BOLD), "Proxies (ms at p50 and p99)", "requests", "attempts",
			"before forwarding", "on the way back", style(output, PLAIN));
	for (; source; source = next_proxy(hops, source)) {
		fprintf(output->file, NAME_FORMAT " %8" PRId64 " %8" PRId64,
			source_name(name, source), source->tally.requests, source->tally.attempts);
		put_percentiles(output->file, &source->tally, TALLY_PROXY_REQUEST);
		put_percentiles(output->file, &source->tally, TALLY_PROXY_REPLY);
		fputc('\n', output->file);
	}
}

static const char *percent_cell(char cell[CELL_BYTES], double share)
{
	snprintf(cell, CELL_BYTES, "%.0f%%", 100 * share);
	return isnan(share) ? "-" : cell;
}

void table_replicas(const struct output *output, const struct hops *hops)
{
	const struct hop_source *source = next_replica(hops, NULL);
	char name[SOURCE_NAME_BYTES], cells[2][CELL_BYTES];

	if (source)
		fprintf(output->file, "\n%s" NAME_FORMAT " %8s %8s %8s %8s %10s %9s%s\n",
			style(output, BOLD), "Replicas", "requests", "no token", "TTFT p50", "p99",
			"cache hits", "step time", style(output, PLAIN));
	for (; source; source = next_replica(hops, source)) {
		fprintf(output->file, NAME_FORMAT " %8" PRId64 " %8" PRId64,
			source_name(name, source), source->tally.requests,
			source->tally.without_token);
		put_percentiles(output->file, &source->tally, TALLY_TTFT);
		fprintf(output->file, " %10s %9s\n",
			percent_cell(cells[0], tally_hit_share(&source->tally)),
			percent_cell(cells[1], fleet_slowness(source).times));
	}
}
