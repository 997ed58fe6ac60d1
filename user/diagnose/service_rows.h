/*
 * The rows of `ttft explain` for what the server itself waited for during one request's wait: other
 * services, and a process that was loading the request's model.
 */
#pragma once

#include "timeline/history/intervals.h"
#include "timeline/record.h"

#define MAX_SERVICE_ROWS 6

/* Times count from the start_time of the request. */
struct service_row {
	const char *waiter; /* in JSON, so it must not change */
	const char *phrase; /* for people; the peer follows it */
	int64_t from_us, until_us, waited_us;
	int64_t calls;	       /* or UNKNOWN */
	char peer[PEER_BYTES]; /* the one that took the most time, or "" */
	bool is_estimate;      /* ttft inferred that the calls were for this request */
};

/* In the order of the request's life. */
struct service_rows {
	size_t count;
	struct service_row rows[MAX_SERVICE_ROWS];
};

/* The record must still have its context. Its wait ended at end_ns. */
struct service_rows service_rows_of(const struct record *record, int64_t end_ns);
