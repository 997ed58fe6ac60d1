#include "gpu/process.h"

#include <stdlib.h>

#include "capture/gpu_work.h"

/* The records of one launch can be in several buffers, which come back a flush or two apart. */
#define STRAGGLER_NS (250 * NS_PER_MS)
/* A launch has no record to come if a later one's came this long ago, or if it is this old. */
#define OVERTAKEN_NS (1500 * NS_PER_MS)
#define FORGOTTEN_NS (30 * NS_PER_S)
/* CUPTI's times are interpolated, and can be a little off. Further off, they are wrong. */
#define PLAUSIBLE_NS (50 * NS_PER_MS)
/* Work is launched nearly in the order of its ids. */
#define MAX_REORDER 16384

struct held {
	int64_t start_ns, end_ns; /* on CUPTI's clock */
	struct kernel *kernel;
	uint32_t amount, stream;
	uint16_t kind, device;
};

struct launch {
	uint32_t correlation, thread, kind; /* the last two are 0 if only its records were seen */
	uint32_t count;
	int64_t time_ns, answered_ns; /* either may be UNKNOWN */
	struct held *records;
};

struct source *source_new(int64_t pid, struct gpu_usage *usage)
{
	struct source *source = xzalloc(sizeof(*source));

	source->pid = pid;
	source->usage = usage;
	source->rank = source->cupti_version = source->passed_ns = UNKNOWN;
	source->started_ns = source->stopped_ns = INT64_MAX;
	return source;
}

void source_free(struct source *source)
{
	FOR_EACH_ITEM (struct launch, launch, &source->launches)
		free(launch->records);
	for (size_t i = 0; i < AGENT_MAX_DEVICES; i++) {
		interval_set_free(&source->device_times[i].busy);
		interval_set_free(&source->device_times[i].attributed);
	}
	buffer_free(&source->launches);
	interval_set_free(&source->spoiled);
	passes_free(&source->passes);
	free(source);
}

void source_spoil(struct source *source, int64_t from_ns, int64_t until_ns)
{
	interval_set_add(&source->spoiled, MAX(from_ns, 0), MAX(until_ns, 0) + 1);
}

bool source_saw_all(const struct source *source, int64_t from_ns, int64_t until_ns)
{
	return from_ns >= source->started_ns && until_ns < source->stopped_ns &&
	       !interval_set_within(&source->spoiled, from_ns, until_ns + 1);
}

int64_t source_frontier_ns(const struct source *source)
{
	const struct launch *oldest = (const struct launch *)source->launches.data;

	if (source->launches.size)
		return MAX(oldest->time_ns, source->passed_ns);
	return source->state == GPU_TRACING ? gpu_clock_last_ns(&source->clock) : INT64_MAX;
}

static struct gpu_device *device_at(struct source *source, size_t index)
{
	struct gpu_device **device = &source->device_times[index].totals;

	if (!*device) {
		*device = usage_add_device(source->usage);
		(*device)->pid = source->pid;
		(*device)->rank = source->rank;
		(*device)->index = (int64_t)index;
		(*device)->cupti_version = source->cupti_version;
	}
	return *device;
}

static void show_work(const struct source *source, uint32_t correlation, const struct work *work)
{
	const struct watcher *watcher = &source->usage->watcher;

	if (watcher->gpu_work)
		watcher->gpu_work(watcher->context, source->pid,
				  &(struct gpu_work){ work->kind, correlation, work->thread,
						      work->device, work->stream,
						      .amount = work->amount, work->start_ns,
						      work->end_ns },
				  work->kernel->name);
}

/* Puts a record on the host's clock and counts it, or returns false if its times are wrong. */
static bool count_record(struct source *source, const struct launch *launch,
			 const struct held *record, struct work *work)
{
	const struct reading *reading = gpu_clock_reading(
		&source->clock, known(launch->time_ns) ? launch->time_ns : launch->answered_ns);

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
	    work->end_ns < work->start_ns || work->end_ns - PLAUSIBLE_NS > launch->answered_ns)
		return false;

	struct gpu_device *device = device_at(source, work->device);

	if (!device->records++)
		device->first_ns = work->start_ns;
	device->first_ns = MIN(device->first_ns, work->start_ns);
	device->last_ns = MAX(device->last_ns, work->end_ns);
	device->busy_ns += interval_set_add(&source->device_times[work->device].busy,
					    work->start_ns, work->end_ns);
	work->kernel->calls++;
	work->kernel->total_ns += work->end_ns - work->start_ns;
	show_work(source, launch->correlation, work);
	return true;
}

static int by_start(const void *a, const void *b)
{
	int64_t left = ((const struct held *)a)->start_ns,
		right = ((const struct held *)b)->start_ns;

	return (left > right) - (left < right);
}

/* next_ns is a time by which it had been launched, or UNKNOWN. */
static void pass_on(struct source *source, struct launch *launch, int64_t next_ns)
{
	bool is_whole = launch->count || launch->kind == WORK_LAUNCH_COPY; /* a copy may be empty */
	struct work work;

	source->usage->lost += !is_whole && source->state == GPU_TRACING;
	if (launch->count > 1)
		qsort(launch->records, launch->count, sizeof(struct held), by_start);
	for (uint32_t i = 0; i < launch->count; i++) {
		if (!count_record(source, launch, &launch->records[i], &work)) {
			source->usage->lost++;
			is_whole = false;
			continue;
		}
		if (!known(work.launched_ns))
			work.launched_ns =
				known(next_ns) ? MIN(next_ns, work.start_ns) : work.start_ns;
		passes_add(&source->passes, &work);
	}
	if (!is_whole && known(launch->time_ns))
		source_spoil(source, launch->time_ns, launch->time_ns);
	else if (!is_whole)
		source_spoil(source, source->passed_ns,
			     known(next_ns) ? next_ns : launch->answered_ns);
	source->has_passes |= source->passes.closed != NULL;
	source->passed_ns = MAX(MAX(source->passed_ns, launch->time_ns), 0);
	source->last_passed = launch->correlation;
	source->held_count -= 1 + launch->count;
	free(launch->records);
}

/* answered is the first launch after it that has a record, or NULL. */
static bool is_ready(const struct launch *launch, const struct launch *answered, int64_t now_ns)
{
	if (!launch->count)
		return (answered && answered->answered_ns < now_ns - OVERTAKEN_NS) ||
		       launch->time_ns < now_ns - FORGOTTEN_NS;
	/* A graph's last nodes may lie in a buffer that is waiting to fill. */
	if (launch->kind == WORK_LAUNCH_GRAPH && launch->answered_ns >= now_ns - OVERTAKEN_NS &&
	    (answered != launch + 1 || answered->answered_ns >= now_ns - STRAGGLER_NS))
		return false;
	return launch->answered_ns < now_ns - STRAGGLER_NS;
}

void source_order(struct source *source, int64_t now_ns, size_t most_works)
{
	struct launch *all = (struct launch *)source->launches.data;
	size_t count = ITEM_COUNT(struct launch, &source->launches), at = 0;

	for (size_t answered = 0; at < count; at++) {
		while (answered < count && (answered <= at || !all[answered].count))
			answered++;
		if (source->state == GPU_TRACING && source->held_count <= most_works &&
		    !is_ready(&all[at], answered < count ? &all[answered] : NULL, now_ns))
			break;
		pass_on(source, &all[at], at + 1 < count ? all[at + 1].time_ns : UNKNOWN);
	}
	buffer_drop_front(&source->launches, at * sizeof(*all));
}

void source_forget(struct source *source, int64_t keep_ns, size_t most_works)
{
	struct passes *passes = &source->passes;

	while (passes->closed && passes->closed->end_ns < keep_ns) {
		source->forgotten_ns = passes->closed->launched_ns;
		passes_drop(passes);
	}
	while (passes->work_count > most_works) {
		source_spoil(source, 0,
			     passes->closed ? passes->closed->launched_ns : source->passed_ns);
		passes_drop(passes);
	}

	const struct work *oldest = passes_oldest_work(passes);
	int64_t traced_ns = MIN(gpu_clock_last_ns(&source->clock), source->stopped_ns);

	for (struct device_time *device_time = source->device_times;
	     device_time < source->device_times + AGENT_MAX_DEVICES; device_time++) {
		int64_t before_ns =
			(oldest ? oldest->start_ns : MAX(source->passed_ns, 0)) - NS_PER_S;

		if (device_time->totals)
			device_time->totals->last_ns = MAX(device_time->totals->last_ns, traced_ns);
		interval_set_forget(&device_time->busy, before_ns);
		interval_set_forget(&device_time->attributed, before_ns);
	}
	interval_set_forget(&source->spoiled, keep_ns - FORGOTTEN_NS);
}

/* The ids wrap around. */
static int32_t ahead(uint32_t correlation, uint32_t of)
{
	return (int32_t)(correlation - of);
}

/* Finds or adds it. NULL if it comes too late. */
static struct launch *launch_with(struct source *source, uint32_t correlation)
{
	struct launch *all = (struct launch *)source->launches.data;
	size_t count = ITEM_COUNT(struct launch, &source->launches), low = 0, high = count;

	if (source->last_found < count && all[source->last_found].correlation == correlation)
		return &all[source->last_found];
	if (known(source->passed_ns) && ahead(correlation, source->last_passed) <= 0)
		return NULL;
	if (count && ahead(correlation, all[count - 1].correlation) > 0)
		low = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ahead(correlation, all[middle].correlation) > 0)
			low = middle + 1;
		else
			high = middle;
	}
	source->last_found = low;
	if (low < count && all[low].correlation == correlation)
		return &all[low];
	if (count - low > MAX_REORDER)
		return NULL;
	buffer_reserve(&source->launches, sizeof(*all));
	source->launches.size += sizeof(*all);
	source->held_count++;
	all = (struct launch *)source->launches.data;
	memmove(&all[low + 1], &all[low], (count - low) * sizeof(*all));
	all[low] = (struct launch){ correlation, .time_ns = UNKNOWN, .answered_ns = UNKNOWN };
	return &all[low];
}

static struct kernel *kernel_of(struct source *source, const struct gpu_work *work)
{
	static const char *const names[WORK_KINDS] = {
		[WORK_KERNEL] = "[unnamed kernel]",
		[WORK_COPY_TO_DEVICE] = "[copy to device]",
		[WORK_COPY_TO_HOST] = "[copy to host]",
		[WORK_COPY] = "[copy on device]",
		[WORK_MEMSET] = "[memset]",
	};
	bool has_name = work->kind == WORK_KERNEL && work->name <= AGENT_MAX_NAMES;

	return (has_name ? source->names[work->name] : NULL) ?:
		       usage_kernel(source->usage, names[work->kind]);
}

static void take_record(struct source *source, const struct gpu_work *work, int64_t now_ns)
{
	struct held record = { work->start_ns,
			       work->end_ns,
			       kernel_of(source, work),
			       MIN(work->amount, UINT32_MAX),
			       work->stream,
			       work->kind,
			       work->device };
	struct launch *launch = launch_with(source, work->correlation);
	struct work late;

	if (!launch) {
		source->usage->lost++;
		if (count_record(source,
				 &(struct launch){ work->correlation, .time_ns = UNKNOWN, now_ns },
				 &record, &late))
			source_spoil(source, late.start_ns, late.start_ns);
		return;
	}
	/* Its capacity is the next power of two. */
	if (!(launch->count & (launch->count - 1)))
		launch->records = xrealloc(launch->records,
					   MAX(2 * (size_t)launch->count, 1) * sizeof(record));
	launch->records[launch->count++] = record;
	launch->answered_ns = now_ns;
	source->held_count++;
}

static void take_work(struct source *source, const struct event *event)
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
			take_record(source, &work, event->time_ns);
		} else if ((launch = launch_with(source, work.correlation))) {
			launch->kind = work.kind;
			launch->thread = work.thread;
			launch->time_ns = work.start_ns;
		}
	}
	source->usage->lost += from.bad;
	if (from.bad)
		source_spoil(source, source->passed_ns, event->time_ns);
}

static void take_state(struct source *source, const struct event *event)
{
	int64_t state = event->gpu_state.state;

	source->state = state >= 0 && state <= GPU_STOPPED ? state : GPU_BLIND;
	source->rank = event->gpu_state.rank;
	source->cupti_version = event->gpu_state.cupti_version;
	if (source->state == GPU_TRACING)
		source->started_ns = MAX(event->gpu_state.since_ns, 0);
	else if (source->state == GPU_STOPPED)
		source->stopped_ns = event->gpu_state.since_ns;
}

void source_take(struct source *source, const struct event *event)
{
	/* What is lost now may be the record of any launch that is still waiting for one. */
	int64_t unsure_ns = MIN(source_frontier_ns(source), gpu_clock_last_ns(&source->clock));
	int64_t index;

	switch (event->kind) {
	case EVENT_GPU_STATE:
		take_state(source, event);
		break;
	case EVENT_GPU_DEVICE:
		if ((index = event->gpu_device.index) < 0 || index >= AGENT_MAX_DEVICES)
			break;
		replace_string(&device_at(source, index)->name, event->gpu_device.name);
		replace_string(&device_at(source, index)->bus_id, event->gpu_device.bus_id);
		break;
	case EVENT_GPU_NAME:
		if ((index = event->gpu_name.id) > 0 && index <= AGENT_MAX_NAMES &&
		    strlen(event->gpu_name.text) < AGENT_MAX_TEXT_BYTES)
			source->names[index] = usage_kernel(source->usage, event->gpu_name.text);
		break;
	case EVENT_GPU_CLOCK:
		if (!gpu_clock_add(&source->clock, event->gpu_clock.cupti_ns,
				   event->gpu_clock.host_ns))
			source_spoil(source, unsure_ns, event->gpu_clock.host_ns);
		break;
	case EVENT_GPU_WORK:
		take_work(source, event);
		break;
	case EVENT_GPU_LOST:
		source->usage->lost += MAX(event->lost.count, 0);
		source_spoil(source, unsure_ns, event->time_ns);
		break;
	default:
		break;
	}
}
