/* Which records the user asked for. All zeros lets every record through. */
#pragma once

#include "analysis/dates.h"
#include "timeline/timeline.h"

#define MAX_CONDITIONS 32

enum comparison { EQUAL, NOT_EQUAL, AT_LEAST, AT_MOST, ABOVE, BELOW, CONTAINS };

struct condition {
	enum field field;
	enum comparison comparison;
	bool is_null;
	bool from_run_start; /* number is an offset into the run */
	bool lacks_date;     /* text is a time of day, and number is not known yet */
	bool ignores_case;
	int64_t number;
	char text[512];
};

struct filter {
	size_t count;
	struct condition conditions[MAX_CONDITIONS];
};

/* On bad text, the next two functions log what is wrong and return -EINVAL. */
/* Takes a condition such as "ttft_ms>500". option is its name in messages. */
int filter_add_condition(struct filter *filter, const char *option, const char *text);
/* Takes a time, or a duration from the start of the run. --since is inclusive, --until is not. */
int filter_add_bound(struct filter *filter, bool is_since, const char *text);

/* If true, call one of the next two functions before filtering any record. */
bool filter_lacks_date(const struct filter *filter);
/* Gives each time of day its date, from the struct period of each capture. Errors are logged. */
int filter_date(struct filter *filter, const struct buffer *periods);
/* The same for a run that starts now. Errors are logged. */
int filter_date_for_live_run(struct filter *filter, int64_t now_unix_ns);

bool filter_passes(const struct filter *filter, const struct record *record, const struct run *run);
/* These two take the conditions as alternatives. */
bool filter_meets_any(const struct filter *filter, const struct record *record,
		      const struct run *run);
/* Whether a duration that is still growing is already over a lower bound on that field. */
bool filter_is_exceeded(const struct filter *filter, enum field field, int64_t ns);
/* The period that the conditions on start_time allow. An open end is INT64_MIN or INT64_MAX. */
struct period filter_period(const struct filter *filter, int64_t run_start_unix_ns);
