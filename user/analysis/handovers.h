/*
 * Requests that one server prefilled and another decoded. The two records are paired by an id, and
 * only their durations are used, so the hosts' clocks need not agree.
 */
#pragma once

#include "analysis/statistics.h"
#include "base/table.h"
#include "timeline/record.h"

#define MAX_HANDOVERS MAX_SAMPLES
#define RECORD_ID_BYTES 32

/* In the order in which they happen. The last is the sum of the others. */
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

/* These are public. */
extern const char *const leg_names[LEGS];

/* Fills in those that lie on that record's server, and the sum once it has both. Begin with all
 * UNKNOWN. */
void legs_fill(int64_t legs_us[LEGS], const struct record *record);

/* A hand-over's edges are inferred, and the last two hold a round trip. */
static inline bool leg_is_estimate(enum leg leg)
{
	return leg == LEG_DECODE_QUEUE || leg == LEG_HANDOVER || leg >= LEG_DECODE_OTHER;
}

struct handover {
	int64_t legs_us[LEGS];
	int counts[2]; /* of prefill and decode records that have its id. More than one spoils it.
			*/
	char ids[2][RECORD_ID_BYTES];
	UT_hash_handle hh;
	char shared_id[];
};

/* All zeros has none. */
struct handovers {
	struct handover *all;
	int64_t records[2]; /* of prefill servers, and of decode servers */
};

void handovers_add(struct handovers *handovers, const struct record *record);
void handovers_free(struct handovers *handovers);
/* Replaces values with that leg's, in order. Returns how many pairs there are. */
int64_t handovers_values(const struct handovers *handovers, enum leg leg, struct buffer *values);

static inline bool handover_is_pair(const struct handover *handover)
{
	return handover->counts[0] == 1 && handover->counts[1] == 1;
}

static inline bool record_is_half(const struct record *record)
{
	return record->role == JOB_PREFILL || record->role == JOB_DECODE;
}
