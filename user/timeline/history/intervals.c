/* The ring that holds a log of intervals. */
#include "timeline/history/intervals.h"

int64_t interval_log_add(struct interval_log *interval_log, struct interval interval)
{
	const struct interval *last = interval_log_at(interval_log, interval_log->count);

	interval.key_ns = MAX(interval.until_ns, last ? last->key_ns : UNKNOWN);
	interval_log->max_before_ns =
		MAX(interval_log->max_before_ns, interval.key_ns - interval.from_ns);
	if (interval_log->count++ < MAX_INTERVALS)
		buffer_append(&interval_log->ring, &interval, sizeof(interval));
	else
		*interval_log_at(interval_log, interval_log->count) = interval;
	return interval_log->count;
}

struct interval *interval_log_at(const struct interval_log *interval_log, int64_t index)
{
	if (index < 1 || index > interval_log->count ||
	    index <= interval_log->count - MAX_INTERVALS)
		return NULL;
	return (struct interval *)interval_log->ring.data + (index - 1) % MAX_INTERVALS;
}

void interval_log_prolong(struct interval_log *interval_log, struct interval *job, int64_t ended_ns)
{
	job->job.ended_ns = MAX(job->job.ended_ns, ended_ns);
	interval_log->max_after_ns = MAX(interval_log->max_after_ns, ended_ns - job->key_ns);
}

int64_t interval_log_first_from(const struct interval_log *interval_log, int64_t key_ns)
{
	int64_t low = MAX(interval_log->count - MAX_INTERVALS, 0) + 1,
		high = interval_log->count + 1;

	while (low < high) {
		int64_t middle = low + (high - low) / 2;

		if (interval_log_at(interval_log, middle)->key_ns >= key_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}
