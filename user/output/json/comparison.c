/* The JSON document of ttft compare. */
#include "output/json/documents.h"
#include "output/json/objects.h"

static const char *const blame_names[FIELDS] = {
	[F_SERVER_TTFT] = "server",  [F_RTT] = "network",     [F_TRANSMIT] = "transmit",
	[F_CLIENT_DELAY] = "client", [F_BETWEEN] = "between",
};

void json_comparison_members(struct json *json, const struct compared *comparison)
{
	const struct gap *gap = comparison->gap;
	enum field blame = gap_largest_part(gap);

	json_break(json);
	json_put_runs(json, "runs", &comparison->servers);
	json_begin_object(json, "summary");
	json_text(json, "client", comparison->client);
	json_text(json, "caveat", comparison->caveat);
	json_count(json, "exact", gap->matched[MATCH_ID]);
	json_count(json, "inferred", gap->matched[MATCH_NUMBER] + gap->matched[MATCH_ORDER]);
	json_count(json, "client_only", gap->unmatched[SIDE_CLIENT]);
	json_count(json, "server_only", gap->unmatched[SIDE_SERVER]);
	json_text(json, "blame", blame < FIELDS ? blame_names[blame] : NULL);
	for (size_t row = 0; row < GAP_ROWS; row++) {
		json_begin_object(json, fields[gap_fields[row]].name);
		json_distribution_members(json, &gap->rows[row]);
		json_real(json, "gap_share", gap->rows[row].slow_share);
		json_end(json);
	}
	json_put_workload(json, "workload", summary_workload(comparison->servers.summary));
	json_end(json);
}

void json_comparison(struct output *output, const struct compared *comparison)
{
	struct json *json = json_after_requests(output);

	json_comparison_members(json, comparison);
	json_end_line(json);
}
