/* A record's wait as stretches of time, end to end. */
#pragma once

#include "timeline/record.h"

#define MAX_STRETCHES 12

struct stretch {
	enum field field, component; /* a part, or a component that is not divided in time */
	int64_t from_us, length_us;  /* from start_time */
};

/*
 * Gives those that are not empty, in order. They add up to ttft_ms, or else waited_ms. Time spent
 * preempted or deferred is drawn in one piece, and the round trip comes last.
 */
size_t waterfall_of(const struct record *record, struct stretch stretches[MAX_STRETCHES]);
/* Its TTFT, or how long it waited for no token, or UNKNOWN. */
static inline int64_t record_wait_us(const struct record *record)
{
	return MAX(record->number[F_TTFT], record->number[F_WAITED]);
}
