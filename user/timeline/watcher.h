/* Lets an output, such as a Perfetto trace, see more than records. Any function may be NULL. */
#pragma once

#include "capture/event.h"
#include "cupti/records.h"

struct jobs;
struct run;

struct watcher {
	/* Gets each event before the timeline takes it. */
	void (*event)(void *context, const struct event *event);
	/* Gets each piece of a process's GPU work, on the clock of the events. name is CUPTI's. */
	void (*gpu_work)(void *context, int64_t pid, const struct gpu_work *work, const char *name);
	void *context;
	/* Gets each event once the timeline has taken it, and what the timeline then knows. */
	void (*after_event)(void *context, const struct event *event, const struct run *run,
			    const struct jobs *jobs);
};
