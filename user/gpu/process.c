#include "gpu/process.h"

#include <stdlib.h>

#include "capture/gpu_work.h"

/* The records of one launch can be in several buffers, which come back a flush or two apart. */
#define LATE_RECORD_NS (250 * NS_PER_MS)
/* A launch has no record to come if a later one's came this long ago, or if it is this old. */
#define OVERTAKEN_NS (1500 * NS_PER_MS)
#define GIVE_UP_NS (30 * NS_PER_S)
/* CUPTI's times are interpolated, and can be a little off. Further off, they are wrong. */
#define PLAUSIBLE_NS (50 * NS_PER_MS)
/* Work is launched nearly in the order of its ids. */
#define MAX_REORDER 16384

struct gpu_record {
	int64_t start_ns, end_ns; /* on CUPTI's clock */
	struct kernel *kernel;
	uint32_t amount, stream;
	uint16_t kind, device;
};

struct launch {
	uint32_t correlation, thread, kind; /* the last two are 0 if only its records were seen */
	uint32_t count;
	int64_t time_ns, recorded_ns; /* either may be UNKNOWN */
	struct gpu_record *records;
};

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
	FOR_EACH_ITEM (struct launch, launch, &process->launches)
		free(launch->records);
	for (size_t i = 0; i < AGENT_MAX_DEVICES; i++) {
		interval_set_free(&process->device_times[i].busy);
		interval_set_free(&process->device_times[i].attributed);
	}
	buffer_free(&process->launches);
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

int64_t launches_released_until_ns(const struct gpu_process *process)
{
	const struct launch *oldest = (const struct launch *)process->launches.data;

	if (process->launches.size)
		return MAX(oldest->time_ns, process->released_ns);
	return process->state == GPU_TRACING ? gpu_clock_last_ns(&process->clock) : INT64_MAX;
}

static struct gpu_device *device_at(struct gpu_process *process, size_t index)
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

	struct gpu_device *device = device_at(process, work->device);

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

/* next_ns is a time by which it had been launched, or UNKNOWN. */
static void release(struct gpu_process *process, struct launch *launch, int64_t next_ns)
{
	bool is_whole = launch->count || launch->kind == WORK_LAUNCH_COPY; /* a copy may be empty */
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

/* answered is the first launch after it that has a record, or NULL. */
static bool is_ready(const struct launch *launch, const struct launch *next_recorded,
		     int64_t now_ns)
{
	if (!launch->count)
		return (next_recorded && next_recorded->recorded_ns < now_ns - OVERTAKEN_NS) ||
		       launch->time_ns < now_ns - GIVE_UP_NS;
	/* A graph's last nodes may lie in a buffer that is waiting to fill. */
	if (launch->kind == WORK_LAUNCH_GRAPH && launch->recorded_ns >= now_ns - OVERTAKEN_NS &&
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

void gpu_process_forget(struct gpu_process *process, int64_t keep_ns, size_t work_limit)
{
	struct passes *passes = &process->passes;

	while (passes->closed && passes->closed->end_ns < keep_ns) {
		process->forgotten_ns = passes->closed->launched_ns;
		passes_drop(passes);
	}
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
	interval_set_forget(&process->gaps, keep_ns - GIVE_UP_NS);
}

/* The ids wrap around. */
static int32_t id_distance(uint32_t correlation, uint32_t of)
{
	return (int32_t)(correlation - of);
}

/* Finds or adds it. NULL if it comes too late. */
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
	/* Its capacity is the next power of two. */
	if (!(launch->count & (launch->count - 1)))
		launch->records = xrealloc(launch->records,
					   MAX(2 * (size_t)launch->count, 1) * sizeof(record));
	launch->records[launch->count++] = record;
	launch->recorded_ns = now_ns;
	process->held_count++;
}

static void take_work(struct gpu_process *process, const struct event *event)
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
	/* What is lost now may be the record of any launch that is still waiting for one. */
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
		replace_string(&device_at(process, index)->name, event->gpu_device.name);
		replace_string(&device_at(process, index)->bus_id, event->gpu_device.bus_id);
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
		take_work(process, event);
		break;
	case EVENT_GPU_LOST:
		process->usage->lost += MAX(event->lost.count, 0);
		gpu_process_mark_gap(process, unsure_ns, event->time_ns);
		break;
	default:
		break;
	}
}
