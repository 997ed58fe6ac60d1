/*
 * One process's GPU records. They come late and in any order, so each is held with its launch until
 * no more can be expected, and is then passed on in launch order.
 */
#pragma once

#include "gpu/clock.h"
#include "gpu/interval_set.h"
#include "gpu/passes.h"

struct device_time {
	struct gpu_device *totals;
	struct interval_set busy, attributed;
};

struct gpu_process {
	int64_t pid, rank, cupti_version;
	enum gpu_state state;
	int64_t started_ns, stopped_ns;
	struct gpu_usage *usage;
	struct gpu_clock clock;
	struct kernel *names[AGENT_MAX_NAMES + 1];
	struct device_time device_times[AGENT_MAX_DEVICES];

	struct buffer launches; /* by correlation id */
	size_t held_count, last_found;
	uint32_t last_released; /* the correlation id, if passed_ns is known */
	int64_t released_ns;

	struct interval_set gaps; /* times at which work may have been launched unseen */
	struct passes passes;
	int64_t forgotten_ns; /* the launch of the last that was dropped for its age */
	bool has_passes;
	size_t shortest_pass; /* of any pass that has been paired */
	bool is_aligned;      /* its oldest pass is known to be the next step's */
	struct gpu_process *next;
};

struct gpu_process *gpu_process_new(int64_t pid, struct gpu_usage *usage);
void gpu_process_free(struct gpu_process *process);
/* Takes an event from EVENT_GPU_STATE on. */
void gpu_process_take(struct gpu_process *process, const struct event *event);
/* Passes on what is ready, and whatever it holds past most_works. */
void launches_release(struct gpu_process *process, int64_t now_ns, size_t work_limit);
/* Drops the passes that ended before keep_ns, and the oldest past most_works. */
void gpu_process_forget(struct gpu_process *process, int64_t keep_ns, size_t work_limit);

/* All that it launched before then has been passed on. */
int64_t launches_released_until_ns(const struct gpu_process *process);
void gpu_process_mark_gap(struct gpu_process *process, int64_t from_ns, int64_t until_ns);
/* Whether all that it launched between those times was seen. */
bool gpu_process_saw_all(const struct gpu_process *process, int64_t from_ns, int64_t until_ns);
