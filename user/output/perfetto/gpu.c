/* Draws a track for each process's use of a GPU, and under it a track for each stream. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/kernels.h"
#include "base/demangle.h"
#include "output/perfetto/perfetto.h"

/* Work on devices or streams beyond these limits shares one row. */
#define MAX_DEVICES 1024
#define MAX_STREAMS 4096

struct device {
	int64_t pid, index;
	char name[64];
	uint64_t group;
};

struct stream {
	struct stream_key {
		int64_t pid;
		uint32_t device, stream;
	} key;
	struct row row;
	UT_hash_handle hh;
};

/*
 * A kernel name that has been interned. The table is bounded: at most MAX_KERNELS + 1 names arrive.
 */
struct name {
	uint64_t id;
	UT_hash_handle hh;
	char mangled[];
};

struct streams {
	struct buffer devices;
	struct stream *streams;
	struct row others;
	struct name *names;
};

static struct streams *streams_of(struct canvas *canvas)
{
	if (!canvas->streams)
		canvas->streams = xzalloc(sizeof(struct streams));
	return canvas->streams;
}

/* Finds or adds a device. Returns NULL past the limit. The pointer is valid until the next call. */
static struct device *device_of(struct streams *streams, int64_t pid, int64_t index)
{
	size_t count = ITEM_COUNT(struct device, &streams->devices);

	FOR_EACH_ITEM (struct device, device, &streams->devices)
		if (device->pid == pid && device->index == index)
			return device;
	if (count == MAX_DEVICES)
		return NULL;
	buffer_append(&streams->devices, &(struct device){ pid, index }, sizeof(struct device));
	return (struct device *)streams->devices.data + count;
}

void streams_take_device(struct canvas *canvas, const struct event *event)
{
	struct device *device = device_of(streams_of(canvas), event->pid, event->gpu_device.index);

	if (device)
		snprintf(device->name, sizeof(device->name), ": %s", event->gpu_device.name);
}

static struct row *row_of(struct canvas *canvas, struct stream_key key)
{
	struct streams *streams = streams_of(canvas);
	struct stream *stream;

	HASH_FIND(hh, streams->streams, &key, sizeof(key), stream);
	if (stream)
		return &stream->row;

	struct device *device = device_of(streams, key.pid, key.device);
	char name[TRACK_NAME_BYTES];

	if (!device || HASH_COUNT(streams->streams) == MAX_STREAMS) {
		streams->others =
			(struct row){ canvas_group(canvas), ORDER_GPUS + AGENT_MAX_DEVICES,
				      "other GPU streams", streams->others.subtracks };
		return &streams->others;
	}
	snprintf(name, sizeof(name), "GPU %" PRIu32 " of pid %" PRId64 "%s", key.device, key.pid,
		 device->name);
	if (!device->group)
		device->group = track_new(canvas->tracks, canvas_group(canvas),
					  ORDER_GPUS + (int)key.device, name);
	stream = xzalloc(sizeof(*stream));
	*stream = (struct stream){ key, { device->group, (int)MIN(key.stream, INT32_MAX) } };
	snprintf(stream->row.name, sizeof(stream->row.name), "stream %" PRIu32, key.stream);
	HASH_ADD(hh, streams->streams, key, sizeof(key), stream);
	return &stream->row;
}

static uint64_t name_of(struct canvas *canvas, const char *mangled)
{
	struct streams *streams = streams_of(canvas);
	size_t size = strlen(mangled) + 1;
	char title[KERNEL_NAME_BYTES];
	struct name *name;

	HASH_FIND_STR(streams->names, mangled, name);
	if (name)
		return name->id;
	name = xzalloc(sizeof(*name) + size);
	memcpy(name->mangled, mangled, size);
	name->id = tracks_intern(canvas->tracks,
				 demangle(title, sizeof(title), mangled) ? title : mangled);
	HASH_ADD_STR(streams->names, mangled, name);
	return name->id;
}

void streams_take_work(struct canvas *canvas, int64_t pid, const struct gpu_work *work,
		       const char *name)
{
	if (!canvas_shows(canvas, work->start_ns, work->end_ns))
		return;

	struct row *row = row_of(canvas, (struct stream_key){ pid, work->device, work->stream });
	uint64_t id = name_of(canvas, name);

	if (work->kind != WORK_GRAPH)
		argument_count(canvas->tracks, work->kind == WORK_KERNEL ? "grid" : "bytes",
			       (int64_t)work->amount);
	slice_put_interned(canvas->tracks, row, work->start_ns, work->end_ns, id);
}

void streams_free(struct streams *streams)
{
	if (!streams)
		return;

	FOR_EACH_REMOVED (stream, streams->streams) {
		buffer_free(&stream->row.subtracks);
		free(stream);
	}
	FOR_EACH_REMOVED (name, streams->names)
		free(name);
	buffer_free(&streams->others.subtracks);
	buffer_free(&streams->devices);
	free(streams);
}
