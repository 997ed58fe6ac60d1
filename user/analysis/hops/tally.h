/* A source's own figures, for its row among the replicas or the proxies of a report. */
#pragma once

#include "analysis/summary.h"

/* Past this many requests, a source's percentiles come from a sample, and are marked as estimates.
 */
#define MAX_TALLY_SAMPLES 16384

enum tally_time { TALLY_TTFT, TALLY_PROXY_REQUEST, TALLY_PROXY_REPLY, TALLY_TIMES };

/* All zeros is empty. */
struct hop_tally {
	int64_t requests, without_token, attempts;
	double prompt_tokens, cached_tokens;
	double sums_us[TALLY_TIMES];
	struct distribution times[TALLY_TIMES]; /* their percentiles are not filled in */
	struct buffer samples;
	unsigned short random[3];
};

struct hop;
struct hops;
struct hop_source;

/* Takes each hop, of a request or of a call. */
void tally_add(const struct hop *hop);
struct distribution tally_distribution(const struct hop_tally *tally, enum tally_time time);
/* NAN if no request showed its cached tokens. */
double tally_hit_share(const struct hop_tally *tally);

/*
 * These give the source after `source`, or with NULL the first. `hops` may be NULL. There are
 * replicas only if there are several.
 */
const struct hop_source *next_proxy(const struct hops *hops, const struct hop_source *source);
const struct hop_source *next_replica(const struct hops *hops, const struct hop_source *source);
