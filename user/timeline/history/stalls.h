/* Logs stalls: preemptions, silent front ends, CPU throttling, compilers and reloads. */
#pragma once

#include "capture/event.h"

struct front_end;
struct jobs;
struct request_context;

/* The part of a front end that stalls.c writes. */
struct activity {
	int64_t active_ns;    /* when it last read or wrote something for a request */
	int64_t last_silence; /* the index of its latest INTERVAL_SILENCE in the log, or 0 */
	/* The largest of the requests that it read last. read_ns is 0 once all are submitted. */
	struct {
		int64_t exchange, bytes, read_ns;
	} largest_read;
	/* Its last load of a model that requests waited for. */
	struct reload {
		int64_t from_ns;
		int64_t until_ns; /* 0 until one of them is submitted */
	} reload;
};

/* The front end read or wrote something for a request. Call this before the event is taken. */
void stalls_take_activity(struct jobs *jobs, struct front_end *front_end,
			  const struct event *event);
/* Takes an event from EVENT_OTHER_CALL on. */
void stalls_take(struct jobs *jobs, const struct event *event);
void stalls_add_preemption(struct jobs *jobs, int64_t rank, int64_t time_ns);
/* Notes in the context for how long the request waited while that front end reloaded its model. */
void stalls_find_reload(const struct front_end *front_end, struct request_context *context);
