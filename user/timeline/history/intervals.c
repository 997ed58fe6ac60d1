#include "timeline/history/intervals.h"

int64_t holds_add(struct holds *holds, struct hold hold)
{
	const struct hold *last = holds_at(holds, holds->count);

	hold.key_ns = MAX(hold.until_ns, last ? last->key_ns : UNKNOWN);
	holds->most_before_ns = MAX(holds->most_before_ns, hold.key_ns - hold.from_ns);
	if (holds->count++ < MAX_HOLDS)
		buffer_append(&holds->ring, &hold, sizeof(hold));
	else
		*holds_at(holds, holds->count) = hold;
	return holds->count;
}

struct hold *holds_at(const struct holds *holds, int64_t index)
{
	if (index < 1 || index > holds->count || index <= holds->count - MAX_HOLDS)
		return NULL;
	return (struct hold *)holds->ring.data + (index - 1) % MAX_HOLDS;
}

void holds_prolong(struct holds *holds, struct hold *job, int64_t ended_ns)
{
	job->job.ended_ns = MAX(job->job.ended_ns, ended_ns);
	holds->most_after_ns = MAX(holds->most_after_ns, ended_ns - job->key_ns);
}

int64_t holds_first_from(const struct holds *holds, int64_t key_ns)
{
	int64_t low = MAX(holds->count - MAX_HOLDS, 0) + 1, high = holds->count + 1;

	while (low < high) {
		int64_t middle = low + (high - low) / 2;

		if (holds_at(holds, middle)->key_ns >= key_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}
