/*
 * Disaggregated requests, which one server prefills and another decodes. Each server makes a
 * record, and the two are paired by an id. Only their durations are used, so the hosts' clocks need
 * not agree.
 */
#pragma once

#include "analysis/statistics.h"
#include "base/table.h"
#include "timeline/record.h"

#define MAX_HANDOVERS MAX_SAMPLES
#define RECORD_ID_BYTES 32

/*
 * A leg is one stretch of such a request's time to its first token. These are in the order in which
 * they happen, and the last is the sum of the others.
 */
enum leg {
	LEG_PREFILL_QUEUE,
	LEG_PREFILL,
	LEG_PREFILL_OTHER,
	LEG_DECODE_QUEUE,
	LEG_HANDOVER,
	LEG_FIRST_DECODE,
	LEG_DECODE_OTHER,
	LEG_TOGETHER,
	LEGS
};

/* The names in JSON, which must not change. */
extern const char *const leg_names[LEGS];

/*
 * Fills in the legs that ran on the record's server, and the sum once both servers' legs are in.
 * Start with every leg UNKNOWN.
 */
void legs_fill(int64_t legs_us[LEGS], const struct record *record);

/* The start and end of a hand-over are inferred, and the last two legs include a round trip. */
static inline bool leg_is_estimate(enum leg leg)
{
	return leg == LEG_DECODE_QUEUE || leg == LEG_HANDOVER || leg >= LEG_DECODE_OTHER;
}

struct handover {
	int64_t legs_us[LEGS];
	int counts[2]; /* prefill and decode records with this id; a pair has one of each */
	char ids[2][RECORD_ID_BYTES];
	UT_hash_handle hh;
	char shared_id[];
};

/* All zeros is empty. */
struct handovers {
	struct handover *all;
	int64_t records[2]; /* of prefill servers, and of decode servers */
};

void handovers_add(struct handovers *handovers, const struct record *record);
void handovers_free(struct handovers *handovers);
/* Replaces `values` with that leg's durations, sorted. Returns the number of pairs. */
int64_t handovers_values(const struct handovers *handovers, enum leg leg, struct buffer *values);

static inline bool handover_is_pair(const struct handover *handover)
{
	return handover->counts[0] == 1 && handover->counts[1] == 1;
}

/* Whether the record covers only the prefill, or only the decode, of its request. */
static inline bool record_is_disaggregated(const struct record *record)
{
	return record->role == JOB_PREFILL || record->role == JOB_DECODE;
}
