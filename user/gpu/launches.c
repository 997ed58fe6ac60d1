/* Holds each launch with its records until they are complete, and releases them in launch order. */
#include "gpu/launches.h"

#include <stdlib.h>

#include "capture/gpu_work.h"

/* The records of one launch can be in several buffers, which come back a flush or two apart. */
#define LATE_RECORD_NS (250 * NS_PER_MS)
/* A launch will get no record if a later launch got one this long ago, */
#define OVERTAKEN_NS (1500 * NS_PER_MS)
/* or if the launch itself is this old. */
#define GIVE_UP_NS (30 * NS_PER_S)
/* CUPTI interpolates its times, so they can be a little off. Beyond this they are wrong. */
#define PLAUSIBLE_NS (50 * NS_PER_MS)
/* Launches arrive nearly in the order of their ids. A launch further behind than this is lost. */
#define MAX_REORDER 16384

struct gpu_record {
	int64_t start_ns, end_ns; /* on CUPTI's clock */
	struct kernel *kernel;
	uint32_t amount, stream;
	uint16_t kind, device;
};

struct launch {
	uint32_t correlation, thread, kind; /* thread and kind are 0 if the launch was missed */
	uint32_t count;
	bool has_kernel, has_graph;   /* among its records */
	int64_t time_ns, recorded_ns; /* of the launch, and of its last record; or UNKNOWN */
	struct gpu_record *records;
};

int64_t launches_released_until_ns(const struct gpu_process *process)
{
	const struct launch *oldest = (const struct launch *)process->launches.data;

	if (process->launches.size)
		return MAX(oldest->time_ns, process->released_ns);
	return process->state == GPU_TRACING ? gpu_clock_last_ns(&process->clock) : INT64_MAX;
}

static void notify_watcher(const struct gpu_process *process, uint32_t correlation,
			   const struct work *work)
{
	const struct watcher *watcher = &process->usage->watcher;

	if (watcher->gpu_work)
		watcher->gpu_work(watcher->context, process->pid,
				  &(struct gpu_work){ work->kind, correlation, work->thread,
						      work->device, work->stream,
						      .amount = work->amount, work->start_ns,
						      work->end_ns },
				  work->kernel->name);
}

/* Puts a record on the host's clock and counts it, or returns false if its times are wrong. */
static bool count_record(struct gpu_process *process, const struct launch *launch,
			 const struct gpu_record *record, struct work *work)
{
	const struct reading *reading = gpu_clock_reading(
		&process->clock, known(launch->time_ns) ? launch->time_ns : launch->recorded_ns);

	*work = (struct work){ launch->time_ns,
			       reading_to_host_ns(reading, record->start_ns),
			       reading_to_host_ns(reading, record->end_ns),
			       record->kernel,
			       launch->thread,
			       record->amount,
			       record->stream,
			       record->kind,
			       record->device };
	if (!record->start_ns || work->start_ns < MAX(launch->time_ns, 0) - PLAUSIBLE_NS ||
	    work->end_ns < work->start_ns || work->end_ns - PLAUSIBLE_NS > launch->recorded_ns)
		return false;

	struct gpu_device *device = gpu_process_device(process, work->device);

	if (!device->records++)
		device->first_ns = work->start_ns;
	device->first_ns = MIN(device->first_ns, work->start_ns);
	device->last_ns = MAX(device->last_ns, work->end_ns);
	device->busy_ns += interval_set_add(&process->device_times[work->device].busy,
					    work->start_ns, work->end_ns);
	work->kernel->calls++;
	work->kernel->total_ns += work->end_ns - work->start_ns;
	notify_watcher(process, launch->correlation, work);
	return true;
}

static int by_start(const void *a, const void *b)
{
	int64_t left = ((const struct gpu_record *)a)->start_ns,
		right = ((const struct gpu_record *)b)->start_ns;

	return (left > right) - (left < right);
}

/* A graph's copies may be traced even when the graph itself is not. */
static bool has_shown_work(const struct launch *launch)
{
	return launch->kind == WORK_LAUNCH_GRAPH ? launch->has_kernel || launch->has_graph :
						   launch->count;
}

/*
 * `next_ns` is the time of the next launch, or UNKNOWN. It bounds this launch's time if that was
 * missed.
 */
static void release(struct gpu_process *process, struct launch *launch, int64_t next_ns)
{
	bool is_whole =
		has_shown_work(launch) || launch->kind == WORK_LAUNCH_COPY; /* it may be empty */
	struct work work;

	process->usage->lost += !is_whole && process->state == GPU_TRACING;
	if (launch->count > 1)
		qsort(launch->records, launch->count, sizeof(struct gpu_record), by_start);
	for (uint32_t i = 0; i < launch->count; i++) {
		if (!count_record(process, launch, &launch->records[i], &work)) {
			process->usage->lost++;
			is_whole = false;
			continue;
		}
		if (!known(work.launched_ns))
			work.launched_ns =
				known(next_ns) ? MIN(next_ns, work.start_ns) : work.start_ns;
		passes_add(&process->passes, &work);
	}
	if (!is_whole && known(launch->time_ns))
		gpu_process_mark_gap(process, launch->time_ns, launch->time_ns);
	else if (!is_whole)
		gpu_process_mark_gap(process, process->released_ns,
				     known(next_ns) ? next_ns : launch->recorded_ns);
	process->has_passes |= process->passes.closed != NULL;
	process->released_ns = MAX(MAX(process->released_ns, launch->time_ns), 0);
	process->last_released = launch->correlation;
	process->held_count -= 1 + launch->count;
	free(launch->records);
}

/* `next_recorded` is the first later launch that has a record, or NULL. */
static bool is_ready(const struct launch *launch, const struct launch *next_recorded,
		     int64_t now_ns)
{
	if (!has_shown_work(launch))
		return (next_recorded && next_recorded->recorded_ns < now_ns - OVERTAKEN_NS) ||
		       launch->time_ns < now_ns - GIVE_UP_NS;
	/* A graph's last nodes may lie in a buffer that is waiting to fill. */
	if (launch->kind == WORK_LAUNCH_GRAPH && !launch->has_graph &&
	    launch->recorded_ns >= now_ns - OVERTAKEN_NS &&
	    (next_recorded != launch + 1 || next_recorded->recorded_ns >= now_ns - LATE_RECORD_NS))
		return false;
	return launch->recorded_ns < now_ns - LATE_RECORD_NS;
}

void launches_release(struct gpu_process *process, int64_t now_ns, size_t work_limit)
{
	struct launch *all = (struct launch *)process->launches.data;
	size_t count = ITEM_COUNT(struct launch, &process->launches), at = 0;

	for (size_t next_recorded = 0; at < count; at++) {
		while (next_recorded < count && (next_recorded <= at || !all[next_recorded].count))
			next_recorded++;
		if (process->state == GPU_TRACING && process->held_count <= work_limit &&
		    !is_ready(&all[at], next_recorded < count ? &all[next_recorded] : NULL, now_ns))
			break;
		release(process, &all[at], at + 1 < count ? all[at + 1].time_ns : UNKNOWN);
	}
	buffer_drop_front(&process->launches, at * sizeof(*all));
}

/* Positive if `correlation` is the later id. The ids wrap around. */
static int32_t id_distance(uint32_t correlation, uint32_t other)
{
	return (int32_t)(correlation - other);
}

/* Finds or adds the launch with that id. Returns NULL if the id comes too late. */
static struct launch *find_launch(struct gpu_process *process, uint32_t correlation)
{
	struct launch *all = (struct launch *)process->launches.data;
	size_t count = ITEM_COUNT(struct launch, &process->launches), low = 0, high = count;

	if (process->last_found < count && all[process->last_found].correlation == correlation)
		return &all[process->last_found];
	if (known(process->released_ns) && id_distance(correlation, process->last_released) <= 0)
		return NULL;
	if (count && id_distance(correlation, all[count - 1].correlation) > 0)
		low = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (id_distance(correlation, all[middle].correlation) > 0)
			low = middle + 1;
		else
			high = middle;
	}
	process->last_found = low;
	if (low < count && all[low].correlation == correlation)
		return &all[low];
	if (count - low > MAX_REORDER)
		return NULL;
	buffer_reserve(&process->launches, sizeof(*all));
	process->launches.size += sizeof(*all);
	process->held_count++;
	all = (struct launch *)process->launches.data;
	memmove(&all[low + 1], &all[low], (count - low) * sizeof(*all));
	all[low] = (struct launch){ correlation, .time_ns = UNKNOWN, .recorded_ns = UNKNOWN };
	return &all[low];
}

static struct kernel *kernel_of(struct gpu_process *process, const struct gpu_work *work)
{
	static const char *const names[WORK_KINDS] = {
		[WORK_KERNEL] = "[unnamed kernel]",
		[WORK_COPY_TO_DEVICE] = "[copy to device]",
		[WORK_COPY_TO_HOST] = "[copy to host]",
		[WORK_COPY] = "[copy on device]",
		[WORK_MEMSET] = "[memset]",
		[WORK_GRAPH] = GRAPH_NAME,
	};
	bool has_name = work->kind == WORK_KERNEL && work->name <= AGENT_MAX_NAMES;

	return (has_name ? process->names[work->name] : NULL) ?:
		       usage_kernel(process->usage, names[work->kind]);
}

static void take_record(struct gpu_process *process, const struct gpu_work *work, int64_t now_ns)
{
	struct gpu_record record = { work->start_ns,
				     work->end_ns,
				     kernel_of(process, work),
				     MIN(work->amount, UINT32_MAX),
				     work->stream,
				     work->kind,
				     work->device };
	struct launch *launch = find_launch(process, work->correlation);
	struct work late;

	if (!launch) {
		process->usage->lost++;
		if (count_record(process,
				 &(struct launch){ work->correlation, .time_ns = UNKNOWN, now_ns },
				 &record, &late))
			gpu_process_mark_gap(process, late.start_ns, late.start_ns);
		return;
	}
	/* The array doubles whenever the count reaches a power of two. */
	if (!(launch->count & (launch->count - 1)))
		launch->records = xrealloc(launch->records,
					   MAX(2 * (size_t)launch->count, 1) * sizeof(record));
	launch->records[launch->count++] = record;
	launch->recorded_ns = now_ns;
	launch->has_kernel |= work->kind == WORK_KERNEL;
	launch->has_graph |= work->kind == WORK_GRAPH;
	process->held_count++;
}

void launches_take(struct gpu_process *process, const struct event *event)
{
	const unsigned char *bytes = (const unsigned char *)event->gpu_work.data;
	struct reader from = { bytes, bytes + event->gpu_work.size };
	struct work_base base = {};
	struct gpu_work work;
	struct launch *launch;

	while (work_unpack(&from, &base, &work)) {
		if (work_is_launch(&work) ? work.start_ns < 0 || work.start_ns > event->time_ns :
					    work.device >= AGENT_MAX_DEVICES) {
			from.bad = true;
		} else if (!work_is_launch(&work)) {
			take_record(process, &work, event->time_ns);
		} else if ((launch = find_launch(process, work.correlation))) {
			launch->kind = work.kind;
			launch->thread = work.thread;
			launch->time_ns = work.start_ns;
		}
	}
	process->usage->lost += from.bad;
	if (from.bad)
		gpu_process_mark_gap(process, process->released_ns, event->time_ns);
}

void launches_free(struct gpu_process *process)
{
	FOR_EACH_ITEM (struct launch, launch, &process->launches)
		free(launch->records);
	buffer_free(&process->launches);
}
