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
/*
 * Returns a bit for each place that was open for the process at that time. Lowers *until_ns to the
 * time at which the answer next changes.
 */
unsigned int spans_open(const struct spans *spans, const struct actor *actor, int64_t time_ns,
			int64_t *until_ns);
/* Drops the spans that had ended by that time: those of one server, or of all if it is UNKNOWN. */
void spans_forget(struct spans *spans, int64_t server, int64_t time_ns);
bool spans_are_full(const struct spans *spans);
