/* Keeps the groups' totals in step with their items. */
#include "timeline/cache/ring.h"

/* The newest group takes over the totals of the oldest, so that one is given up whole. */
static int64_t last_forgotten(const struct prompt_ring *ring)
{
	return MAX(ring->count - (RING_SLOTS - RING_GROUP_ITEMS), 0);
}

static size_t slot_of(int64_t number)
{
	return (size_t)(number - 1) % RING_SLOTS;
}

static void add_to(struct ring_group *total, int64_t sum, struct ring_item largest)
{
	total->sum += sum;
	if (largest.amount > total->largest.amount)
		total->largest = largest;
}

static void add_items(struct ring_group *total, const struct prompt_ring *ring, int64_t after,
		      int64_t last)
{
	const struct ring_item *item = &ring->items[slot_of(after + 1)];

	for (const struct ring_item *end = item + (last - after); item < end; item++)
		add_to(total, item->amount, *item);
}

int64_t prompt_ring_add(struct prompt_ring *ring, struct ring_item item)
{
	size_t slot = slot_of(++ring->count);
	struct ring_group *group = &ring->groups[slot / RING_GROUP_ITEMS];

	if (slot % RING_GROUP_ITEMS == 0)
		*group = (struct ring_group){};
	ring->items[slot] = item;
	add_to(group, item.amount, item);
	return ring->count;
}

struct ring_item prompt_ring_get(const struct prompt_ring *ring, int64_t number)
{
	return number > last_forgotten(ring) ? ring->items[slot_of(number)] : (struct ring_item){};
}

void prompt_ring_set(struct prompt_ring *ring, int64_t number, int32_t amount)
{
	if (number <= last_forgotten(ring) || ring->items[slot_of(number)].amount == amount)
		return;

	struct ring_item *item = &ring->items[slot_of(number)];
	struct ring_group *group = &ring->groups[slot_of(number) / RING_GROUP_ITEMS];
	int64_t before = number - 1 - (number - 1) % RING_GROUP_ITEMS;
	bool may_change_largest =
		item->prompt == group->largest.prompt || amount >= group->largest.amount;

	group->sum += (int64_t)amount - item->amount;
	item->amount = amount;
	if (may_change_largest) {
		*group = (struct ring_group){};
		add_items(group, ring, before, MIN(before + RING_GROUP_ITEMS, ring->count));
	}
}

struct ring_group prompt_ring_total(const struct prompt_ring *ring, int64_t after, int64_t last)
{
	struct ring_group total = {};

	for (after = MAX(after, last_forgotten(ring)); after < last;) {
		const struct ring_group *group =
			&ring->groups[slot_of(after + 1) / RING_GROUP_ITEMS];
		int64_t count = RING_GROUP_ITEMS - (int64_t)(slot_of(after + 1) % RING_GROUP_ITEMS);

		count = MIN(count, last - after);
		if (count == RING_GROUP_ITEMS)
			add_to(&total, group->sum, group->largest);
		else
			add_items(&total, ring, after, after + count);
		after += count;
	}
	return total;
}
