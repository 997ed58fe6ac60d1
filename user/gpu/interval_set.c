/* A union of intervals, kept as a sorted array of ranges that do not touch. */
#include "gpu/interval_set.h"

#include <string.h>

/* An interval that belongs more than this many ranges from the end is counted, but not kept. */
#define MAX_DISORDER 16384

struct range {
	int64_t from_ns, until_ns;
};

static struct range *all_of(const struct interval_set *set)
{
	return (struct range *)set->ranges.data;
}

static size_t count_of(const struct interval_set *set)
{
	return ITEM_COUNT(struct range, &set->ranges);
}

/* The index of the first range that ends at or after that time. */
static size_t first_reaching(const struct interval_set *set, int64_t time_ns)
{
	size_t low = 0, high = count_of(set);

	if (!high || all_of(set)[high - 1].until_ns < time_ns)
		return high;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (all_of(set)[middle].until_ns >= time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int64_t interval_set_add(struct interval_set *set, int64_t from_ns, int64_t until_ns)
{
	if (until_ns <= from_ns)
		return 0;

	size_t first = first_reaching(set, from_ns), end = first, count = count_of(set);
	struct range joined = { from_ns, until_ns };
	int64_t before_ns = 0;

	if (count - first > MAX_DISORDER)
		return until_ns - from_ns - interval_set_within(set, from_ns, until_ns);
	buffer_reserve(&set->ranges, sizeof(joined));

	struct range *all = all_of(set);

	for (; end < count && all[end].from_ns <= until_ns; end++) {
		before_ns += all[end].until_ns - all[end].from_ns;
		joined.from_ns = MIN(joined.from_ns, all[end].from_ns);
		joined.until_ns = MAX(joined.until_ns, all[end].until_ns);
	}
	memmove(&all[first + 1], &all[end], (count - end) * sizeof(joined));
	all[first] = joined;
	set->ranges.size = (count + 1 - (end - first)) * sizeof(joined);
	return joined.until_ns - joined.from_ns - before_ns;
}

int64_t interval_set_within(const struct interval_set *set, int64_t from_ns, int64_t until_ns)
{
	const struct range *all = all_of(set);
	int64_t sum_ns = 0;

	for (size_t i = first_reaching(set, from_ns);
	     from_ns < until_ns && i < count_of(set) && all[i].from_ns < until_ns; i++)
		sum_ns += MIN(all[i].until_ns, until_ns) - MAX(all[i].from_ns, from_ns);
	return sum_ns;
}

void interval_set_forget(struct interval_set *set, int64_t before_ns)
{
	size_t old = first_reaching(set, before_ns);

	/* Drop only many at once, because the remaining ranges have to be moved. */
	if (old > count_of(set) / 2)
		buffer_drop_front(&set->ranges, old * sizeof(struct range));
}

void interval_set_free(struct interval_set *set)
{
	buffer_free(&set->ranges);
}
