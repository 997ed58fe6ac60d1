#include "gpu/interval_set.h"

#include <string.h>

/* One that is further out of order is counted, but not kept. */
#define MAX_DISORDER 16384

struct interval {
	int64_t from_ns, until_ns;
};

static struct interval *all_of(const struct cover *cover)
{
	return (struct interval *)cover->intervals.data;
}

static size_t count_of(const struct cover *cover)
{
	return ITEM_COUNT(struct interval, &cover->intervals);
}

/* The first that ends at or after that time. */
static size_t first_reaching(const struct cover *cover, int64_t time_ns)
{
	size_t low = 0, high = count_of(cover);

	if (!high || all_of(cover)[high - 1].until_ns < time_ns)
		return high;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (all_of(cover)[middle].until_ns >= time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int64_t cover_add(struct cover *cover, int64_t from_ns, int64_t until_ns)
{
	if (until_ns <= from_ns)
		return 0;

	size_t first = first_reaching(cover, from_ns), end = first, count = count_of(cover);
	struct interval joined = { from_ns, until_ns };
	int64_t before_ns = 0;

	if (count - first > MAX_DISORDER)
		return until_ns - from_ns - cover_within(cover, from_ns, until_ns);
	buffer_reserve(&cover->intervals, sizeof(joined));

	struct interval *all = all_of(cover);

	for (; end < count && all[end].from_ns <= until_ns; end++) {
		before_ns += all[end].until_ns - all[end].from_ns;
		joined.from_ns = MIN(joined.from_ns, all[end].from_ns);
		joined.until_ns = MAX(joined.until_ns, all[end].until_ns);
	}
	memmove(&all[first + 1], &all[end], (count - end) * sizeof(joined));
	all[first] = joined;
	cover->intervals.size = (count + 1 - (end - first)) * sizeof(joined);
	return joined.until_ns - joined.from_ns - before_ns;
}

int64_t cover_within(const struct cover *cover, int64_t from_ns, int64_t until_ns)
{
	const struct interval *all = all_of(cover);
	int64_t sum_ns = 0;

	for (size_t i = first_reaching(cover, from_ns);
	     from_ns < until_ns && i < count_of(cover) && all[i].from_ns < until_ns; i++)
		sum_ns += MIN(all[i].until_ns, until_ns) - MAX(all[i].from_ns, from_ns);
	return sum_ns;
}

void cover_forget(struct cover *cover, int64_t before_ns)
{
	size_t old = first_reaching(cover, before_ns);

	/* Only in bulk, as the rest has to move. */
	if (old > count_of(cover) / 2)
		buffer_drop_front(&cover->intervals, old * sizeof(struct interval));
}

void cover_free(struct cover *cover)
{
	buffer_free(&cover->intervals);
}
