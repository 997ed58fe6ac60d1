/* Statistics for `ttft compare`. The gap of a pair is the client's TTFT minus the server's. */
#pragma once

#include "analysis/hops/source.h"
#include "analysis/pairs.h"
#include "analysis/summary.h"

#define GAP_ROWS 13
extern const enum field gap_fields[GAP_ROWS];

/* All zeros is empty. */
struct gap {
	int64_t matched[MATCHES], unmatched[SIDES];
	struct distribution rows[GAP_ROWS]; /* slow_share is the row's share of the summed gaps */
	struct buffer values[GAP_ROWS];
	double sums_us[GAP_ROWS];
	int64_t without_server; /* pairs whose last hop is a proxy, so that all their TTFT is gap */
	int64_t wide, early;	/* pairs with a significant gap: positive, and negative */
};

void gap_add(struct gap *gap, const struct record *record, enum match match);
void gap_finish(struct gap *gap);
void gap_free(struct gap *gap);

const struct distribution *gap_row(const struct gap *gap, enum field field);
/*
 * The largest part of the gap. F_SERVER_TTFT if the two sides agree. FIELDS if there is no pair, or
 * if the client's TTFT is the shorter.
 */
enum field gap_largest_part(const struct gap *gap);

struct slow_proxy {
	const struct hop_source *source; /* or NULL */
	enum field part;		 /* F_PROXY_REQUEST or F_PROXY_REPLY */
	double share;			 /* of the gap */
};

/* The traced proxy that took most of the gap, if one took much. Their tallies must be of the pairs.
 */
struct slow_proxy gap_slow_proxy(const struct gap *gap, const struct hops *hops);
