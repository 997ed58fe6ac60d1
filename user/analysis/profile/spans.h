/* When each component was open, for the requests that a process could have been holding up. */
#pragma once

#include "capture/event.h"
#include "timeline/record.h"

/* Where a sample can fall. The last, which has no field, is outside all the others. */
#define PLACES 10
#define PLACE_OTHER (PLACES - 1)
extern const enum field place_fields[PLACE_OTHER];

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
