/* Lays a request's wait out as a waterfall: stretches of time, end to end. */
#pragma once

#include "timeline/parts.h"

#define MAX_STRETCHES SPLIT_ROWS

struct stretch {
	enum field field, component; /* the field is a part, or a component that is drawn whole */
	int64_t from_us, length_us;  /* from_us counts from the record's start_time */
};

/*
 * Fills in the stretches that are not empty, in the order of TTFT_PARTS, and returns how many. They
 * add up to record_wait_us(). A record has only the total of each part, so time spent preempted or
 * deferred is drawn in one piece, and the whole round trip is drawn at the end.
 */
size_t waterfall_of(const struct record *record, struct stretch stretches[MAX_STRETCHES]);

/* The request's TTFT or, if it got no token, how long it waited. May be UNKNOWN. */
static inline int64_t record_wait_us(const struct record *record)
{
	return MAX(record->number[F_TTFT], record->number[F_WAITED]);
}
