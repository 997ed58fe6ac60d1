/*
 * The flight recorder: tells the retention which times to keep, by the conditions of --keep-when. A
 * request that is stuck has no record, so it counts as soon as its wait is over a condition's
 * bound.
 */
#pragma once

#include "analysis/filter.h"
#include "capture/retention.h"

void keep_when_take_record(struct retention *retention, const struct filter *conditions,
			   const struct record *record, const struct run *run);
void keep_when_take_pending(struct retention *retention, const struct filter *conditions,
			    const struct pending *pending, int64_t now_ns);
