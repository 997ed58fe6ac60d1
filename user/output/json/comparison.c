/* The JSON document of ttft compare. */
#include "output/comparison.h"
#include "output/json/members.h"

static const char *const blame_names[FIELDS] = {
	[F_SERVER_TTFT] = "server",  [F_RTT] = "network",     [F_TRANSMIT] = "transmit",
	[F_CLIENT_DELAY] = "client", [F_BETWEEN] = "between",
};

void json_comparison(const struct output *output, const struct compared *comparison)
{
	const struct gap *gap = comparison->gap;
	enum field blame = gap_blame(gap);
	FILE *file = output->file;

	json_end_records(output);
	json_put_runs(file, &comparison->servers);
	put_key(file, ',', "summary");
	text_member(file, '{', "client", comparison->client);
	text_member(file, ',', "caveat", comparison->caveat);
	number_member(file, ',', "exact", KIND_COUNT, gap->matched[MATCH_ID]);
	number_member(file, ',', "inferred", KIND_COUNT,
		      gap->matched[MATCH_NUMBER] + gap->matched[MATCH_ORDER]);
	number_member(file, ',', "client_only", KIND_COUNT, gap->unmatched[SIDE_CLIENT]);
	number_member(file, ',', "server_only", KIND_COUNT, gap->unmatched[SIDE_SERVER]);
	text_member(file, ',', "blame", blame < FIELDS ? blame_names[blame] : NULL);
	for (size_t row = 0; row < GAP_ROWS; row++) {
		distribution_member(file, fields[gap_fields[row]].name, &gap->rows[row]);
		real_member(file, ',', "gap_share", gap->rows[row].slow_share);
		fputc('}', file);
	}
	put_key(file, ',', "workload");
	json_put_workload(file, summary_workload(comparison->servers.summary));
	fputs("}}\n", file);
}
