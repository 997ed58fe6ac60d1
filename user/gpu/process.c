/* Keeps one process's devices, gaps and passes, and drops what has become too old. */
#include "gpu/process.h"

#include <stdlib.h>

/* A step can wait this long for its batch, and must still find the gaps in its time. */
#define GAP_KEPT_NS (30 * NS_PER_S)

struct gpu_process *gpu_process_new(int64_t pid, struct gpu_usage *usage)
{
	struct gpu_process *process = xzalloc(sizeof(*process));

	process->pid = pid;
	process->usage = usage;
	process->rank = process->cupti_version = process->released_ns = UNKNOWN;
	process->started_ns = process->stopped_ns = INT64_MAX;
	return process;
}

void gpu_process_free(struct gpu_process *process)
{
	for (size_t i = 0; i < AGENT_MAX_DEVICES; i++) {
		interval_set_free(&process->device_times[i].busy);
		interval_set_free(&process->device_times[i].attributed);
	}
	interval_set_free(&process->gaps);
	passes_free(&process->passes);
	free(process);
}

void gpu_process_mark_gap(struct gpu_process *process, int64_t from_ns, int64_t until_ns)
{
	interval_set_add(&process->gaps, MAX(from_ns, 0), MAX(until_ns, 0) + 1);
}

bool gpu_process_saw_all(const struct gpu_process *process, int64_t from_ns, int64_t until_ns)
{
	return from_ns >= process->started_ns && until_ns < process->stopped_ns &&
	       !interval_set_within(&process->gaps, from_ns, until_ns + 1);
}

bool gpu_process_may_run_model(const struct gpu_process *process, int64_t from_ns, int64_t until_ns)
{
	return process->has_passes || !gpu_process_saw_all(process, from_ns, until_ns);
}

struct gpu_device *gpu_process_device(struct gpu_process *process, size_t index)
{
	struct gpu_device **device = &process->device_times[index].totals;

	if (!*device) {
		*device = usage_add_device(process->usage);
		(*device)->pid = process->pid;
		(*device)->rank = process->rank;
		(*device)->index = (int64_t)index;
		(*device)->cupti_version = process->cupti_version;
	}
	return *device;
}

void gpu_process_drop_pass(struct gpu_process *process)
{
	process->dropped_launch_ns = process->passes.closed->launched_ns;
	process->dropped_end_ns = process->passes.closed->end_ns;
	passes_drop(&process->passes);
}

void gpu_process_forget(struct gpu_process *process, int64_t keep_ns, size_t work_limit)
{
	struct passes *passes = &process->passes;

	while (passes->closed && passes->closed->end_ns < keep_ns)
		gpu_process_drop_pass(process);
	while (passes->work_count > work_limit) {
		gpu_process_mark_gap(process, 0,
				     passes->closed ? passes->closed->launched_ns :
						      process->released_ns);
		passes_drop(passes);
	}

	const struct work *oldest = passes_oldest_work(passes);
	int64_t traced_ns = MIN(gpu_clock_last_ns(&process->clock), process->stopped_ns);

	for (struct device_time *device_time = process->device_times;
	     device_time < process->device_times + AGENT_MAX_DEVICES; device_time++) {
		int64_t before_ns =
			(oldest ? oldest->start_ns : MAX(process->released_ns, 0)) - NS_PER_S;

		if (device_time->totals)
			device_time->totals->last_ns = MAX(device_time->totals->last_ns, traced_ns);
		interval_set_forget(&device_time->busy, before_ns);
		interval_set_forget(&device_time->attributed, before_ns);
	}
	interval_set_forget(&process->gaps, keep_ns - GAP_KEPT_NS);
}
