/* Words the caveats of a summary. */
#include "output/caveats.h"

#include <inttypes.h>

#include "output/handovers.h"

size_t caveats_describe(const struct summary *summary, char caveats[MAX_CAVEATS][CAVEAT_BYTES])
{
	const int64_t *records = summary->handovers.records;
	int64_t decodes = records[1] - summary->joined_prefills;
	size_t count = 0;

	if (summary->inferred_links)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%" PRId64 " of the %" PRId64
			" that crossed hops had no id to link them by, so their links are inferred.",
			summary->inferred_links, summary->joined);
	if (decodes > 0)
		snprintf(caveats[count++], CAVEAT_BYTES,
			 "%s leaves out the prefill for %" PRId64 " with role decode%s.",
			 summary->joined > summary->joined_prefills ? "The split" : "TTFT", decodes,
			 !records[0] ? "; add the prefill server's capture" :
			 handover_pair_count(&summary->handovers) < records[1] ?
				       ", not all of which share an id with a prefill" :
				       "");
	if (records[0] && !records[1])
		snprintf(caveats[count++], CAVEAT_BYTES,
			 "No client saw the token of %" PRId64
			 " with role prefill; add the decode server's capture.",
			 records[0]);
	if (summary->reasoners)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%" PRId64
			" reasoned first: a client that hides reasoning waited %.0f ms past TTFT, on average.",
			summary->reasoners,
			summary->reasoning_us / (double)summary->reasoners / 1000);
	if (summary->without_http)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%" PRId64
			" did not come over HTTP, so TTFT covers only the engine: from submission to first token.",
			summary->without_http);
	if (summary->from_loopback && 2 * summary->from_loopback > summary->served)
		snprintf(
			caveats[count++], CAVEAT_BYTES,
			"%s requests came over loopback (a sidecar proxy, perhaps), so network covers only that hop.",
			summary->from_loopback == summary->served ? "All" : "Most");
	/* The summary has its own line for requests that got no token. */
	for (enum unsplit_reason reason = UNSPLIT_NO_TOKEN + 1; reason < UNSPLIT_REASONS; reason++)
		if (summary->unsplit[reason])
			snprintf(caveats[count++], CAVEAT_BYTES, "%" PRId64 " not split: %s.",
				 summary->unsplit[reason], unsplit_reasons[reason].why);
	return count;
}
