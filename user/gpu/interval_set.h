/* A union of intervals, which come roughly in order. All zeros is an empty one. */
#pragma once

#include "base/buffer.h"

struct interval_set {
	struct buffer ranges;
};

/* Returns how much of it was not covered before. */
int64_t interval_set_add(struct interval_set *set, int64_t from_ns, int64_t until_ns);
int64_t interval_set_within(const struct interval_set *set, int64_t from_ns, int64_t until_ns);
/* It may drop what ended before then. */
void interval_set_forget(struct interval_set *set, int64_t before_ns);
void interval_set_free(struct interval_set *set);
