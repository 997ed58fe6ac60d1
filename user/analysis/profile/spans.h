/* When each component was open, for the requests that a process could have been holding up. */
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

/* A process of a server. */
struct actor {
	int64_t server, pid, duty, rank;
};

/* All zeros is empty. */
struct spans {
	struct scope *scopes;
	size_t count;
};

/* The request is that server's. */
void spans_add(struct spans *spans, int64_t server, const struct record *record);
/* Gives a bit for each place that was open then, and brings *until_ns in to the next change. */
unsigned int spans_open(const struct spans *spans, const struct actor *actor, int64_t time_ns,
			int64_t *until_ns);
/* Forgets those that ended by that time, of one server or with UNKNOWN of all. */
void spans_forget(struct spans *spans, int64_t server, int64_t time_ns);
bool spans_are_full(const struct spans *spans);
