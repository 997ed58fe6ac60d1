/* Tests records and open requests against --keep-when. */
#include "session/keep_when.h"

static bool is_long_wait(const struct filter *conditions, int64_t ns)
{
	return filter_is_exceeded(conditions, F_TTFT, ns) ||
	       filter_is_exceeded(conditions, F_SERVER_TTFT, ns) ||
	       filter_is_exceeded(conditions, F_WAITED, ns) ||
	       filter_is_exceeded(conditions, F_TOTAL, ns);
}

void keep_when_take_record(struct retention *retention, const struct filter *conditions,
			   const struct record *record, const struct run *run)
{
	int64_t waited_us = MAX(record->number[F_WAITED], 0);
	int64_t took_us = MAX(MAX(record->number[F_TOTAL], record->number[F_TTFT]), waited_us);

	if (filter_meets_any(conditions, record, run) ||
	    is_long_wait(conditions, waited_us * NS_PER_US))
		retention_want(retention, record->start_ns, record->start_ns + took_us * NS_PER_US);
}

void keep_when_take_pending(struct retention *retention, const struct filter *conditions,
			    const struct pending *pending, int64_t now_ns)
{
	if (is_long_wait(conditions, pending->oldest_wait_ns))
		retention_want(retention, now_ns - pending->oldest_wait_ns, now_ns);
	if (filter_is_exceeded(conditions, F_MAX_ITL, pending->longest_gap_ns) ||
	    filter_is_exceeded(conditions, F_STALLED, pending->longest_gap_ns))
		retention_want(retention, now_ns - pending->longest_gap_ns, now_ns);
}
