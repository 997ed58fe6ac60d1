/* What differs between the summaries of two runs. */
#pragma once

#include "analysis/summary.h"

#define CHANGE_PERCENTILES 2

struct change {
	int64_t before_us, after_us;
	int64_t low_us, high_us; /* of after less before; UNKNOWN with too few requests */
};

struct changes {
	const char *kind; /* of the requests that were compared, as the summary's JSON names it */
	int64_t before_count, after_count;
	struct change rows[SUMMARY_ROWS][CHANGE_PERCENTILES];
};

/* False if they have no kind of request in common. */
bool changes_find(struct changes *changes, const struct summary *before,
		  const struct summary *after);
/* Whether its interval leaves out zero. */
bool change_is_sure(const struct change *change);
