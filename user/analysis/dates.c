/* Finds the date on which a time of day falls within a run. */
#include "analysis/dates.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

#define NS_PER_DAY (86400 * NS_PER_S)
/* A time with a zone can fall on the day before or after. */
#define MARGIN_DAYS 2
#define MAX_DAYS 800
/* A time this near to the run gets no warning: it may be the start, rounded to the minute. */
#define NEAR_NS (60 * NS_PER_S)

/* Completes the text with the date of day_ns, or else with just its year. */
static bool parse_on_day(const char *text, int64_t day_ns, int64_t *unix_ns)
{
	static const int prefix_sizes[] = { sizeof("2026-01-31T") - 1, sizeof("2026-") - 1 };
	char day[TIME_TEXT_BYTES], whole[2 * TIME_TEXT_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(prefix_sizes); i++) {
		snprintf(whole, sizeof(whole), "%.*s%s", prefix_sizes[i], format_time(day, day_ns),
			 text);
		if (parse_time(whole, unix_ns))
			return true;
	}
	return false;
}

bool time_lacks_date(const char *text)
{
	int64_t leap_year_ns = 800 * NS_PER_DAY, unix_ns; /* in 1972, so that 02-29 is a date */

	return strchr(text, ':') && strlen(text) < TIME_TEXT_BYTES &&
	       parse_on_day(text, leap_year_ns, &unix_ns);
}

int time_within(const char *text, const struct buffer *periods, int64_t *unix_ns)
{
	int64_t least_ns = INT64_MAX, at_ns;
	char times[2][TIME_TEXT_BYTES];

	FOR_EACH_ITEM (const struct period, period, periods) {
		int64_t days = MIN((period->until_ns - period->from_ns) / NS_PER_DAY, MAX_DAYS);

		for (int64_t day = -MARGIN_DAYS; day <= days + MARGIN_DAYS; day++) {
			if (!parse_on_day(text, period->from_ns + day * NS_PER_DAY, &at_ns))
				continue;

			int64_t outside_ns =
				MAX(MAX(period->from_ns - at_ns, at_ns - period->until_ns), 0);

			if (!outside_ns && !least_ns && at_ns != *unix_ns)
				return log_error(
					-EINVAL,
					"%s occurs on more than one day of the captures; give its date too, as in %s or %s",
					text, format_time(times[0], *unix_ns),
					format_time(times[1], at_ns));
			if (outside_ns < least_ns) {
				least_ns = outside_ns;
				*unix_ns = at_ns;
			}
		}
	}
	if (least_ns == INT64_MAX)
		return log_error(-EINVAL,
				 "%s is not a date in the year of the run; give its year too",
				 text);
	if (least_ns >= NEAR_NS)
		log_line(
			"%s is outside the run, and is taken as %s; times are in UTC, unless they end in a zone like +02:00",
			text, format_time(times[0], *unix_ns));
	return 0;
}
