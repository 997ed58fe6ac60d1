#include "output/handovers.h"

#include <inttypes.h>

#include "output/json/members.h"
#include "output/text/table.h"

const char *leg_label(enum leg leg)
{
	static const char *const labels[LEGS] = {
		"prefill: queue", "  prefill",	    "  other", "decode: queue",
		"  hand-over",	  "  first decode", "  other", "together",
	};

	return labels[leg];
}

static int64_t count_pairs(const struct handovers *handovers)
{
	struct buffer values = {};
	int64_t pairs = handovers_values(handovers, LEG_TOGETHER, &values);

	buffer_free(&values);
	return pairs;
}

size_t caveats_tell(const struct summary *summary, char caveats[MAX_CAVEATS][CAVEAT_BYTES])
{
	const int64_t *records = summary->handovers.records;
	int64_t pairs = count_pairs(&summary->handovers);
	size_t count = 0;

	if (records[1])
		snprintf(caveats[count++], CAVEAT_BYTES,
			 "TTFT leaves out the prefill for %" PRId64 " with role decode%s.",
			 records[1],
			 !records[0]	    ? "; add the prefill server's capture" :
			 pairs < records[1] ? ", not all of which share an id with a prefill" :
					      "");
	if (records[0] && !records[1])
		snprintf(caveats[count++], CAVEAT_BYTES,
			 "No client saw the token of %" PRId64
			 " with role prefill; add the decode server's capture.",
			 records[0]);
	if (summary->without_http)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%" PRId64
			" had no HTTP in front, so TTFT is only the engine's: submitted to sampled.",
			summary->without_http);
	if (summary->from_loopback && 2 * summary->from_loopback > summary->served)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%s came over loopback, as from a sidecar proxy, so network is only that hop.",
			summary->from_loopback == summary->served ? "All" : "Most");
	/* The summary already counts those that got no token. */
	for (enum unsplit_reason reason = UNSPLIT_NO_TOKEN + 1; reason < UNSPLIT_REASONS; reason++)
		if (summary->unsplit[reason])
			snprintf(caveats[count++], CAVEAT_BYTES, "%" PRId64 " not split: %s.",
				 summary->unsplit[reason], unsplit_reasons[reason].why);
	return count;
}

static struct distribution distribution_of(const struct handovers *handovers, enum leg leg)
{
	struct buffer values = {};

	handovers_values(handovers, leg, &values);

	int64_t count = (int64_t)ITEM_COUNT(int64_t, &values);
	struct distribution distribution = { count, leg_is_estimate(leg) ? count : 0,
					     .max_us = percentile_of(&values, 100) };

	distribution_rank(&distribution, &values);
	buffer_free(&values);
	return distribution;
}

void table_handovers(const struct output *output, const struct summary *summary)
{
	int64_t pairs = count_pairs(&summary->handovers);
	char title[48];

	if (!pairs)
		return;
	snprintf(title, sizeof(title), "%" PRId64 " on two servers", pairs);
	fprintf(output->file, "\n%s%-19s p50 ms %9s %9s%s\n", style(output, "\033[1m"), title,
		"p95", "p99", style(output, "\033[0m"));
	for (enum leg leg = 0; leg < LEGS; leg++) {
		struct distribution distribution = distribution_of(&summary->handovers, leg);

		put_figures(output->file, leg_label(leg), &distribution);
		fputc('\n', output->file);
	}
	fputs("The proxy's time between the two servers is in neither capture.\n", output->file);
}

void json_put_legs(FILE *file, const char *prefill_id, const char *decode_id,
		   const int64_t legs_us[LEGS])
{
	text_member(file, '{', "prefill_id", prefill_id);
	text_member(file, ',', "decode_id", decode_id);
	for (enum leg leg = 0; leg < LEGS; leg++)
		number_member(file, ',', leg_names[leg], KIND_DURATION, legs_us[leg]);
}

void json_put_handovers(const struct output *output, const struct summary *summary)
{
	const struct handovers *handovers = &summary->handovers;
	const char *separator = "";
	FILE *file = output->file;

	if (!handovers->records[0] && !handovers->records[1]) {
		fputs("null", file);
		return;
	}
	number_member(file, '{', "prefill_records", KIND_COUNT, handovers->records[0]);
	number_member(file, ',', "decode_records", KIND_COUNT, handovers->records[1]);
	number_member(file, ',', "count", KIND_COUNT, count_pairs(handovers));
	for (enum leg leg = 0; leg < LEGS; leg++) {
		struct distribution distribution = distribution_of(handovers, leg);

		distribution_member(file, leg_names[leg], &distribution);
		fputc('}', file);
	}
	fputs(",\"pairs\":[", file);
	for (const struct handover *each = handovers->all; each && output->listing != LIST_NONE;
	     each = each->hh.next) {
		if (!handover_is_pair(each))
			continue;
		fputs(separator, file);
		json_put_legs(file, each->ids[0], each->ids[1], each->legs_us);
		fputc('}', file);
		separator = ",\n";
	}
	fputs("]}", file);
}
