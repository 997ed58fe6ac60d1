/* Gives a date to a time as the tables print it, such as 05:50:59.123 or 12-27 05:50:59. */
#pragma once

#include "base/buffer.h"

/* In Unix nanoseconds. */
struct period {
	int64_t from_ns, until_ns;
};

/* Whether the text is a time of day, perhaps with a month and a day but with no year. */
bool time_lacks_date(const char *text);
/*
 * Finds the date on which that time falls within one of the periods. If there is none, takes the
 * nearest date and warns. If there are several, logs and returns an error. `periods` must not be
 * empty.
 */
int time_within(const char *text, const struct buffer *periods, int64_t *unix_ns);
