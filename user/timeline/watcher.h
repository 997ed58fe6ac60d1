/* For outputs that show more than records. Either function may be NULL. */
#pragma once

#include "capture/event.h"
#include "cupti/records.h"

struct watcher {
	/* Each event, before the timeline takes it. */
	void (*event)(void *context, const struct event *event);
	/* What a device did for that process, on the clock of the events. name is CUPTI's. */
	void (*gpu_work)(void *context, int64_t pid, const struct gpu_work *work, const char *name);
	void *context;
};
