/*
 * The recorded jobs as a load that can be run again.
 *
 * Clients in a closed loop send a request when their last one has ended, so they send faster to a
 * faster server. With N such clients, arrival i + N follows the ith end by a short or steady lag.
 * Where the arrivals show that, the simulation sends them by that rule and not at their own times.
 */
#pragma once

#include "model/simulate.h"

struct traffic_job {
	struct demand demand; /* its arrival counts from the first job's */
	int64_t ended_ns;     /* on the same clock, or INT64_MAX */
	int64_t overhead_ns;  /* the part of its TTFT that lay outside the engine */
	int64_t observed_us[METRICS];
	struct shared_prompt prompt;
	int32_t replica;
	struct reuse reuses[MAX_REUSES];
};

/* All zeros is empty. */
struct traffic {
	struct buffer jobs; /* struct traffic_job, in the order of their arrival */
	struct sharing sharing;
	int32_t replicas;
	size_t clients;		/* of a closed loop, or 0 */
	int64_t start_ns;	/* the Unix time of the first arrival */
	int64_t span_ns;	/* from the first arrival to the last */
	int64_t counted;	/* requests whose figures are predicted */
	int64_t unseen;		/* requests that were not seen to reach the engine */
	int64_t gave_up;	/* jobs that were aborted before their first token */
	int64_t warm_up;	/* requests that ran beside too many jobs that were not recorded */
	int64_t steps;		/* that were recorded */
	int32_t longest_tokens; /* of a job's prompt and output together */
	double prompt_tokens, repeated_tokens; /* summed */
	double uncompared_tokens; /* the repeated tokens of jobs whose reuses are not known */
};

/*
 * Adds the jobs of one rank, as a replica of its own. Those submitted before warm_ns only load the
 * engine, and arrive when they were seen to start, since what they waited for was not recorded.
 */
void traffic_add(struct traffic *traffic, const struct recording *recording, int32_t rank,
		 int64_t warm_ns);
/* Sorts the jobs, finds the blocks that they share, and looks for a closed loop. */
void traffic_finish(struct traffic *traffic, const struct scheduler *scheduler);
void traffic_free(struct traffic *traffic);

static inline size_t traffic_count(const struct traffic *traffic)
{
	return ITEM_COUNT(struct traffic_job, &traffic->jobs);
}

static inline const struct traffic_job *traffic_jobs(const struct traffic *traffic)
{
	return (const struct traffic_job *)traffic->jobs.data;
}
