/*
 * The stages that add to a record before it is final: GPU attribution and diagnosis. Both are built
 * on the timeline, so the timeline calls them through this table. analysis/stages.h fills it in.
 */
#pragma once

#include "timeline/watcher.h"

struct batches;
struct gpu_usage;
struct jobs;
struct record;

struct timeline_stages {
	void *state;
	const struct gpu_usage *gpu_usage; /* the run's totals, which the GPU stage keeps */

	/*
	 * Called once, before any of the next three. The stage may change the
	 * batches only through the functions in batches.h.
	 */
	void (*gpu_start)(void *state, const struct jobs *jobs, struct batches *batches,
			  struct watcher watcher);
	void (*gpu_take)(void *state, const struct event *event);
	/* Steps up to that time may have been lost. */
	void (*gpu_miss_steps)(void *state, int64_t time_ns);
	/* Returns a time before which every step has had its GPU time attributed. */
	int64_t (*gpu_advance)(void *state, int64_t now_ns);

	/* Sets the cause of a record whose times are complete. */
	void (*diagnose)(void *state, struct record *record);
	void (*free)(void *state);
};
