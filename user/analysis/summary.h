/* Statistics over records. All zeros is an empty summary. */
#pragma once

#include "analysis/cache.h"
#include "analysis/handovers.h"
#include "analysis/statistics.h"
#include "analysis/workload.h"
#include "diagnose/findings.h"
#include "timeline/parts.h"
#include "timeline/timeline.h"

#define PERCENTILES 3
extern const int percentiles[PERCENTILES];

/* The rows of split_rows, and then these. */
enum {
	ROW_TTFT = SPLIT_ROWS,
	ROW_TPOT,
	ROW_GPU_PREFILL,
	ROW_GPU_SAMPLE,
	ROW_GPU_DECODE,
	ROW_BACKLOG,
	ROW_DNS,
	ROW_CONNECT,
	ROW_TLS,
	ROW_CLIENT_DELAY,
	ROW_PLANNED_TTFT,
	ROW_MAX_ITL,
	ROW_STALLED,
	SUMMARY_ROWS
};
enum field summary_field(size_t row);

struct distribution {
	int64_t count, estimates; /* exact, even if the percentiles come from a sample */
	int64_t percentile_us[PERCENTILES], max_us;
	double slow_share; /* its share of the slowest 5%'s summed TTFT, or NAN */
};

/* The requests of one kind that have a TTFT. */
struct population {
	int64_t count;
	bool sampled;
	struct distribution rows[SUMMARY_ROWS];
	int64_t slow_count, slow_from_us; /* the slowest 5% */

	struct buffer samples;
	/* Each sample's time in each row. A column ends at its last known time, so most are empty.
	 */
	struct buffer columns[SUMMARY_ROWS];
};

struct summary {
	size_t most_samples; /* of each population; 0 means MAX_SAMPLES */
	int64_t requests, outcomes[OUTCOMES];
	int64_t sent;			/* those of them that were seen only at their client */
	int64_t joined, inferred_links; /* those that were seen at several hops, and a subset */
	int64_t joined_prefills;	/* those whose TTFT includes a prefill on another server */
	int64_t untimed;		/* succeeded, but showed no TTFT */
	int64_t waiters, longest_wait_us; /* requests that ended with no token */
	struct population streamed, not_streamed, client;
	struct population blamed_waiters; /* those with a cause; their wait stands for their TTFT */
	struct workload workloads[SIDES];
	struct findings findings;
	struct handovers handovers;
	struct cache_totals cache;
	int64_t served, from_loopback,
		without_http; /* records of servers, and two subsets of them */
	int64_t reasoners;    /* replies that reasoned for a noticeable time before they answered */
	double reasoning_us;
	int64_t unsplit[UNSPLIT_REASONS];

	unsigned short random[3];
};

/* Takes the record of each hop, and counts each request once. */
void summary_add(struct summary *summary, const struct record *record);
/* Works out the percentiles and shares. */
void summary_finish(struct summary *summary);
/* Takes the runs that the records came from, to learn whether they ran at the same time. */
void summary_add_runs(struct summary *summary, const struct run *const *runs, size_t count);
void summary_free(struct summary *summary);
/* The server's workload, or the client's if there are no server records. */
const struct workload *summary_workload(const struct summary *summary);

size_t population_sample_size(const struct population *population);
/* Replaces `values` with the row's known values, sorted. */
void population_values(const struct population *population, size_t row, struct buffer *values);
void distribution_count(struct distribution *distribution, const struct record *record,
			enum field field);
void distribution_rank(struct distribution *distribution, const struct buffer *sorted);

/* For how long the reply only reasoned after its first token, or 0 if that was not noticeable. */
int64_t noticeable_reasoning_us(const struct record *record);
