/* Applies each of the agent's events to the process that it came from. */
#include "gpu/agent_events.h"

#include "gpu/launches.h"

static void take_state(struct gpu_process *process, const struct event *event)
{
	int64_t state = event->gpu_state.state;

	process->state = state >= 0 && state <= GPU_STOPPED ? state : GPU_BLIND;
	process->rank = event->gpu_state.rank;
	process->cupti_version = event->gpu_state.cupti_version;
	if (process->state == GPU_TRACING)
		process->started_ns = MAX(event->gpu_state.since_ns, 0);
	else if (process->state == GPU_STOPPED)
		process->stopped_ns = event->gpu_state.since_ns;
}

void gpu_process_take(struct gpu_process *process, const struct event *event)
{
	/* A loss may have taken the record of any launch that has not been released yet. */
	int64_t unsure_ns =
		MIN(launches_released_until_ns(process), gpu_clock_last_ns(&process->clock));
	int64_t index;

	switch (event->kind) {
	case EVENT_GPU_STATE:
		take_state(process, event);
		break;
	case EVENT_GPU_DEVICE:
		if ((index = event->gpu_device.index) < 0 || index >= AGENT_MAX_DEVICES)
			break;
		replace_string(&gpu_process_device(process, index)->name, event->gpu_device.name);
		replace_string(&gpu_process_device(process, index)->bus_id,
			       event->gpu_device.bus_id);
		break;
	case EVENT_GPU_NAME:
		if ((index = event->gpu_name.id) > 0 && index <= AGENT_MAX_NAMES &&
		    strlen(event->gpu_name.text) < AGENT_MAX_TEXT_BYTES)
			process->names[index] = usage_kernel(process->usage, event->gpu_name.text);
		break;
	case EVENT_GPU_CLOCK:
		if (!gpu_clock_add(&process->clock, event->gpu_clock.cupti_ns,
				   event->gpu_clock.host_ns))
			gpu_process_mark_gap(process, unsure_ns, event->gpu_clock.host_ns);
		break;
	case EVENT_GPU_WORK:
		launches_take(process, event);
		break;
	case EVENT_GPU_LOST:
		process->usage->lost += MAX(event->lost.count, 0);
		gpu_process_mark_gap(process, unsure_ns, event->time_ns);
		break;
	default:
		break;
	}
}
