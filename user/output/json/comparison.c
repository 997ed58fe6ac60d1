/* The JSON document of ttft compare. */
#include "output/json/documents.h"
#include "output/json/objects.h"

static const char *const blame_names[FIELDS] = {
	[F_SERVER_TTFT] = "server",  [F_RTT] = "network",     [F_TRANSMIT] = "transmit",
	[F_CLIENT_DELAY] = "client", [F_BETWEEN] = "between",
};

static void put_slow_proxy(struct json *json, struct slow_proxy proxy)
{
	if (!proxy.source) {
		json_null(json, "hop");
		return;
	}
	json_begin_object(json, "hop");
	json_source_members(json, proxy.source);
	json_text(json, "part", fields[proxy.part].name);
	json_real(json, "gap_share", proxy.share);
	json_end(json);
}

void json_comparison_members(struct json *json, const struct compared *comparison)
{
	const struct gap *gap = comparison->gap;
	enum field blame = gap_largest_part(gap);
	char caveat[CAP_CAVEAT_BYTES];

	json_break(json);
	json_put_runs(json, "runs", &comparison->servers);
	json_put_proxies(json, "proxies", comparison->servers.hops);
	json_begin_object(json, "summary");
	json_text(json, "client", comparison->client);
	json_text(json, "caveat", comparison->caveat ?: cap_caveat(caveat, comparison));
	json_count(json, "client_cap", comparison->client_cap ?: UNKNOWN);
	json_count(json, "exact", gap->matched[MATCH_ID]);
	json_count(json, "inferred", gap->matched[MATCH_NUMBER] + gap->matched[MATCH_ORDER]);
	json_count(json, "client_only", gap->unmatched[SIDE_CLIENT]);
	json_count(json, "server_only", gap->unmatched[SIDE_SERVER]);
	json_text(json, "blame", blame < FIELDS ? blame_names[blame] : NULL);
	put_slow_proxy(json, gap_slow_proxy(gap, comparison->servers.hops));
	json_count(json, "without_server", gap->without_server);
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
