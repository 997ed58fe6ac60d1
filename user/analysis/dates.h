/* Times as the tables print them, 05:50:59.123 or 12-27 05:50:59, get their date from a run. */
#pragma once

#include "base/buffer.h"

/* In Unix nanoseconds. */
struct period {
	int64_t from_ns, until_ns;
};

/* Whether it is a time of day, perhaps after a month and a day. */
bool time_lacks_date(const char *text);
/*
 * Finds when that time falls in one of the periods, or else nearest to one, with a warning. Gives a
 * logged error if it falls in them on several dates. There must be at least one period.
 */
int time_within(const char *text, const struct buffer *periods, int64_t *unix_ns);
