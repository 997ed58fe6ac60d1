/* The causes that matter to a whole run. All zeros has none. */
#pragma once

#include "timeline/record.h"
#include "diagnose/blame.h"

#define MAX_EPISODES 1024

struct finding {
	enum cause cause;
	int64_t requests, total_us; /* that had it as their cause, and what it cost them */
	struct buffer episodes;
	/* The largest share that it has of the summed TTFT of some slowest part of the requests. */
	double share;
	int slowest_percent;

	struct blame worst;
	char worst_id[32];
	const struct engine *engine; /* of that request, or NULL */
};

struct findings {
	int64_t requests; /* that a server timed */
	struct finding by_cause[CAUSES];
};

void findings_add(struct findings *findings, const struct record *record);
/* Takes what each cause cost the slowest part of some requests, and their summed TTFT. */
void findings_weigh(struct findings *findings, int slowest_percent, const double cost_us[CAUSES],
		    double ttft_us);
/* Those worth telling of, the costliest first. Returns how many. */
size_t findings_rank(const struct findings *findings, const struct finding *ranked[CAUSES]);
void findings_free(struct findings *findings);

static inline int64_t finding_episodes(const struct finding *finding)
{
	return (int64_t)ITEM_COUNT(int64_t, &finding->episodes) ?: UNKNOWN;
}
