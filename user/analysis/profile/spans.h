/*
 * Maps a CPU sample's process and time to the parts of TTFT that requests were then waiting in.
 *
 * Each finished request adds the stretches of its waterfall. A stretch is filed under the processes
 * that the request was waiting for (the workers in parts.h), and merged with any that it overlaps.
 * A sample then counts once in every part that was open for its process, however many requests were
 * waiting.
 */
#pragma once

#include "capture/event.h"
#include "timeline/parts.h"

/*
 * A place is where a sample is counted: a part of TTFT in which some process works, or PLACE_OTHER
 * if no request was waiting for the sampled process.
 */
#define PLACE_OTHER PROFILED_PARTS
#define PLACES (PLACE_OTHER + 1)
/* The field of each place before PLACE_OTHER. */
extern const enum field *const place_fields;

/* Longer waits, from a damaged capture, would overflow in nanoseconds. */
#define MAX_WAIT_US (INT64_C(1) << 48)

/* A sampled process, and its job in the server. */
struct actor {
	int64_t server, pid, duty, rank;
};

/* All zeros is empty. */
struct spans {
	struct scope *scopes;
	size_t count;
};

/* Adds the waterfall of a request that ran on that server. */
void spans_add(struct spans *spans, int64_t server, const struct record *record);
/* Adds one span, under the processes that the request waits for in that part. */
void spans_add_part(struct spans *spans, int64_t server, const struct record *record,
		    enum field part, int64_t from_ns, int64_t to_ns);
/* Those processes, as bits of enum part_worker. */
unsigned int spans_workers(enum field part);
/* Notes that the server had a request, from its first byte to its last. */
void spans_add_request(struct spans *spans, int64_t server, const struct record *record);
/* For how much of that time the server had none of those requests. */
int64_t spans_quiet_ns(const struct spans *spans, int64_t server, int64_t from_ns, int64_t to_ns);
/*
 * Returns a bit for each place that was open for the process at that time. Lowers *until_ns to the
 * time at which the answer next changes.
 */
unsigned int spans_open(const struct spans *spans, const struct actor *actor, int64_t time_ns,
			int64_t *until_ns);
/* Drops the spans that had ended by that time: those of one server, or of all if it is UNKNOWN. */
void spans_forget(struct spans *spans, int64_t server, int64_t time_ns);
bool spans_are_full(const struct spans *spans);
