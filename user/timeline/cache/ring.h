/*
 * An amount for each of a cache's recent requests, in order, with quick totals of any range.
 *
 * In a large cache, thousands of requests come between two uses of a prefix. So each group of
 * items keeps its sum and its largest, and a range is read item by item only at its two ends.
 */
#pragma once

#include "base/base.h"

#define RING_GROUPS 256
#define RING_GROUP_ITEMS 64
#define RING_SLOTS (RING_GROUPS * RING_GROUP_ITEMS)

struct ring_item {
	int32_t amount;
	uint32_t prompt; /* its number */
};

/* All zeros is empty. Items are numbered from 1. */
struct prompt_ring {
	int64_t count;
	struct ring_item items[RING_SLOTS];
	struct ring_group {
		int64_t sum;
		struct ring_item largest;
	} groups[RING_GROUPS];
};

/* Returns the new item's number. */
int64_t prompt_ring_add(struct prompt_ring *ring, struct ring_item item);
/* All zeros if it has left the ring. */
struct ring_item prompt_ring_get(const struct prompt_ring *ring, int64_t number);
/* Does nothing if it has left the ring. */
void prompt_ring_set(struct prompt_ring *ring, int64_t number, int32_t amount);
/* Of the items after `after` and up to `last` that are still in the ring. Ties go to the first. */
struct ring_group prompt_ring_total(const struct prompt_ring *ring, int64_t after, int64_t last);
