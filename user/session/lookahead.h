/*
 * Holds one source's events back for half a second, while a scout reads them at once. So the other
 * hops of a request are known by the time that its record is made: see analysis/hops.h.
 *
 * That is needed only if there are several sources, or if one both serves requests and sends them.
 * Otherwise nothing is held back, and the scout rests after the first few requests.
 */
#pragma once

#include "analysis/hops.h"

struct lookahead;

struct lookahead *lookahead_new(struct hop_source *source, struct event_sink output);
void lookahead_free(struct lookahead *lookahead);
/* Takes the events in time order. It fits an event_sink. */
void lookahead_take(void *context, const struct event *event);
/* Ends the scout. Do that for all the sources that end together, before flushing any. */
void lookahead_finish(struct lookahead *lookahead);
/* Gives out the events that are held. */
void lookahead_flush(struct lookahead *lookahead);

/* Tells from a source's first requests whether it has only one side. All zeros is at the start. */
struct sides_seen {
	int64_t requests;
	bool has[SIDES];
};

void sides_take(struct sides_seen *sides, const struct event *event);
bool sides_are_one(const struct sides_seen *sides);
