/*
 * A miss also delays the requests that queue behind it, and under load that is most of its cost.
 *
 * This takes the time in which the requests ahead of one were prefilled, and the share of their
 * tokens that could have been hits. A long wait is extrapolated from the last requests in it.
 */
#pragma once

#include "timeline/cache/judge.h"

/* `judged` is the waiting request, and `number` its prompt. Its wait began at submitted_ns. */
struct miss_wait cache_find_wait(struct cache_history *history, struct judged_prompt judged,
				 int64_t number, int64_t submitted_ns, int64_t wait_ns);
