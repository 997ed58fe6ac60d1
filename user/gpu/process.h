/* What is known of one server process that uses a GPU. Times are on the host's clock. */
#pragma once

#include "gpu/clock.h"
#include "gpu/interval_set.h"
#include "gpu/passes.h"

/* When a device was busy with this process's recent work, and what of that has been attributed. */
struct device_time {
	struct gpu_device *totals; /* NULL if the process has not used the device */
	struct interval_set busy, attributed;
};

struct gpu_process {
	int64_t pid, rank, cupti_version;
	enum gpu_state state;
	int64_t started_ns, stopped_ns; /* of its tracing; INT64_MAX until then */
	struct gpu_usage *usage;
	struct gpu_clock clock;
	struct kernel *names[AGENT_MAX_NAMES + 1]; /* by the agent's id for the name */
	struct device_time device_times[AGENT_MAX_DEVICES];
	struct interval_set gaps; /* times at which work may have been launched but not seen */

	/* For launches.c. */
	struct buffer launches; /* sorted by correlation id */
	size_t held_count;	/* launches and records */
	size_t last_found;	/* the index that the last search gave */
	int64_t released_ns;	/* the time of the latest launch that was released, or UNKNOWN */
	uint32_t last_released; /* and its correlation id */

	struct passes passes;
	bool has_passes; /* it has completed at least one pass */
	/* Of the last pass that went to gpu_process_drop_pass(), or 0. */
	int64_t dropped_launch_ns, dropped_end_ns;

	/* For pairing.c. */
	size_t shortest_pass; /* the fewest works in any pass that was paired, or 0 */
	bool is_aligned;      /* its oldest pass is known to belong to the next step */

	/* For shares.c. */
	int64_t drafted_ns; /* the launch time of the last work that counted as drafting, or 0 */

	struct gpu_process *next;
};

struct gpu_process *gpu_process_new(int64_t pid, struct gpu_usage *usage);
/* Call launches_free() first. */
void gpu_process_free(struct gpu_process *process);
/* The totals of one of its devices, which are added to the run's usage on first use. */
struct gpu_device *gpu_process_device(struct gpu_process *process, size_t index);
/* Drops the oldest closed pass, and notes its times. */
void gpu_process_drop_pass(struct gpu_process *process);
/* Drops the passes that ended before `keep_ns`, and more if they hold over `work_limit` works. */
void gpu_process_forget(struct gpu_process *process, int64_t keep_ns, size_t work_limit);

/* Notes that work launched between those times may be missing. */
void gpu_process_mark_gap(struct gpu_process *process, int64_t from_ns, int64_t until_ns);
/* Whether everything that the process launched between those times was seen. */
bool gpu_process_saw_all(const struct gpu_process *process, int64_t from_ns, int64_t until_ns);
/* False if the process has never run a pass, although it was traced between those times. */
bool gpu_process_may_run_model(const struct gpu_process *process, int64_t from_ns,
			       int64_t until_ns);
