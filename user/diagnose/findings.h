/*
 * A finding is a cause that matters to a whole run.
 *
 * Each request adds its own cause, if it has one. A cause becomes a finding in one of two ways:
 * - It makes up 15% of the summed TTFT of the slowest 1% of the requests, of the slowest 5%, or of
 *   all. So one spike, a long tail and a delay to every request are all caught. A server's
 *   warm-up does not count.
 * - It is the cause of more than a tenth of the requests. This is needed because the slowest
 *   requests may only have long prompts, and so hide what delayed the others.
 *
 * A request that gave up before its first token counts with its wait, if it has a cause. Findings
 * are ranked by their total cost to all requests.
 *
 * One more finding can follow those: that streams stood still for a quarter of their time. It is
 * left out if the same trouble already has a finding, whose advice it might contradict.
 */
#pragma once

#include "diagnose/blame.h"
#include "timeline/record.h"

#define MAX_OCCASIONS 1024

/* The requests of a finding that have one blame.kind. */
struct finding_kind {
	int64_t total_us;
	struct blame worst;
	char worst_id[RECORD_ID_BYTES];
};

struct finding {
	enum cause cause;
	int64_t requests, total_us; /* the requests with this cause, and their summed cost */
	int64_t gave_up;	    /* how many of them got no token */
	int64_t warm_ups;	    /* those of them whose blame has may_be_warm_up */
	struct buffer occasions;    /* int64_t: the distinct values of blame.occasion */
	struct buffer kinds;	    /* struct finding_kind */
	/* The cause's largest share of the summed TTFT, and among which slowest requests. */
	double share;
	int slowest_percent;

	/* The request that the cause cost the most. */
	struct blame worst;
	char worst_id[RECORD_ID_BYTES];
	const struct engine *engine; /* or NULL */
};

/* All zeros is empty. */
struct findings {
	int64_t requests;    /* the server's records that have a TTFT or a cause */
	double streaming_us; /* their summed time from first token to last */
	struct finding by_cause[CAUSES];
};

void findings_add(struct findings *findings, const struct record *record);
/* Takes what each cause cost the slowest `slowest_percent` of requests, and their summed TTFT. */
void findings_weigh(struct findings *findings, int slowest_percent, const double cost_us[CAUSES],
		    double ttft_us);
/* Lists the causes that count as findings, the costliest first. Returns how many. */
size_t findings_rank(const struct findings *findings, const struct finding *ranked[CAUSES]);
/* The kind that cost the most, if the worst request is of another. Otherwise NULL. */
const struct finding_kind *finding_costlier_kind(const struct finding *finding);
void findings_free(struct findings *findings);

/* How many stalls, long prompts or compilations were behind it. UNKNOWN for other causes. */
static inline int64_t finding_occasions(const struct finding *finding)
{
	return (int64_t)ITEM_COUNT(int64_t, &finding->occasions) ?: UNKNOWN;
}
