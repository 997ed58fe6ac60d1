/* A union of time intervals, which are added roughly in order. All zeros is empty. */
#pragma once

#include "base/buffer.h"

struct interval_set {
	struct buffer ranges;
};

/* Returns how much of the interval was not in the set before. */
int64_t interval_set_add(struct interval_set *set, int64_t from_ns, int64_t until_ns);
/* Returns how much of the interval is in the set. */
int64_t interval_set_within(const struct interval_set *set, int64_t from_ns, int64_t until_ns);
/* May drop the intervals that ended before that time. */
void interval_set_forget(struct interval_set *set, int64_t before_ns);
void interval_set_free(struct interval_set *set);
