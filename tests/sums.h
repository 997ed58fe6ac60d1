/* What must hold of every record, for the units and the fuzzers. */
#pragma once

#include "timeline/record.h"

/* No time is negative, and the components add up to the TTFT. */
static inline bool record_adds_up(const struct record *record)
{
	int64_t sum_us = 0;

	for (enum field field = 0; field < FIELDS; field++)
		if (fields[field].kind == KIND_DURATION && known(record->number[field]) &&
		    record->number[field] < 0)
			return false;
	for (enum field field = F_NETWORK; field <= F_UNATTRIBUTED; field++)
		sum_us += MAX(record->number[field], 0);
	return !known(record->number[F_TTFT]) || sum_us == record->number[F_TTFT];
}
