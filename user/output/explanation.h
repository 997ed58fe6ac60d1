/* The output of ttft explain: one request in detail, as text or as JSON. */
#pragma once

#include "analysis/hops/waterfall.h"
#include "analysis/profile/stalls.h"
#include "diagnose/explanation.h"
#include "output/output.h"

struct explained_request {
	const struct record *record;
	const struct explanation *explanation;
	const struct hop_waterfall *hops;
	const struct run *run;
	int64_t slower, others; /* counts among the requests that passed the filters */
	const struct explained_request *partner; /* the same request on another server */
	const struct advisor *advisor;		 /* or NULL */
	const struct stall
		*stall; /* or NULL if there is no profile, or no stack could explain it */
};

/*
 * For a request that ran on two servers, fills in its legs and its two halves, the prefill server's
 * first. Returns false for any other request.
 */
static inline bool explained_halves(const struct explained_request *explained,
				    const struct explained_request *halves[2],
				    int64_t legs_us[LEGS])
{
	bool is_decode = explained->record->role == JOB_DECODE;

	if (!explained->partner)
		return false;
	halves[is_decode] = explained;
	halves[!is_decode] = explained->partner;
	for (enum leg leg = 0; leg < LEGS; leg++)
		legs_us[leg] = UNKNOWN;
	legs_fill(legs_us, halves[0]->record);
	legs_fill(legs_us, halves[1]->record);
	return true;
}

/* Of a request that ran on two servers, the decode server's half has all the hops. */
static inline const struct hop_waterfall *explained_hops(const struct explained_request *explained)
{
	return explained->partner && explained->record->role == JOB_PREFILL ?
		       explained->partner->hops :
		       explained->hops;
}

#define BLOCKER_LABEL_BYTES 160

/* Says what a blocker did, after its id if it is a request. */
void label_blocker(char to[BLOCKER_LABEL_BYTES], const struct blocker *blocker);
void table_explanation(const struct output *output, const struct explained_request *explained);
void json_explanation(const struct output *output, const struct explained_request *explained);
