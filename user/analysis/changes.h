/* What differs between the summaries of two runs. */
#pragma once

#include "analysis/summary.h"

struct change {
	int64_t before_us, after_us;
	int64_t low_us, high_us; /* bounds on after minus before; UNKNOWN with too few requests */
};

struct changes {
	const char *kind; /* of the requests that were compared, as the summary's JSON names it */
	int64_t before_count, after_count;
	struct change rows[SUMMARY_ROWS][PERCENTILES];
};

/*
 * Compares the kind of request of which both runs have the most. Returns false if they have no kind
 * in common.
 */
bool changes_find(struct changes *changes, const struct summary *before,
		  const struct summary *after);
/* Whether the change's 95% confidence interval excludes zero. */
bool change_is_sure(const struct change *change);
