/* Keeps the items with the longest times, out of any number. */
#pragma once

#include "base/base.h"

#define MAX_RANKED 1000

/* All zeros is empty. */
struct ranking {
	size_t count;
	struct ranked {
		int64_t us;
		void *item;
	} heap[MAX_RANKED]; /* the shortest time is first */
};

/* Whether ranking_add() would keep an item with this time. */
static inline bool ranking_admits(const struct ranking *ranking, int64_t us)
{
	return ranking->count < MAX_RANKED || us > ranking->heap[0].us;
}

/* Returns the item that no longer fits, which may be this one, or NULL. */
void *ranking_add(struct ranking *ranking, struct ranked ranked);
