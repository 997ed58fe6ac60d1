/* Keeps the latest of each event that a new piece must repeat. */
#include "capture/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/table.h"
#include "capture/codec.h"

struct saved_event {
	struct event_key {
		int64_t pid, id;
	} key;
	struct buffer encoded;
	UT_hash_handle hh;
};

/*
 * The id under which an event is kept: it replaces an earlier event with the same kind, pid and id.
 * UNKNOWN for an event that is not kept.
 */
static int64_t lasting_id(const struct checkpoint *checkpoint, const struct event *event)
{
	switch (event->kind) {
	case EVENT_RUN:
	case EVENT_CLOCK:
	case EVENT_SERVER:
	case EVENT_CHANNEL:
	case EVENT_GPU_STATE:
	case EVENT_GPU_CLOCK:
	case EVENT_PROFILE_START:
		return 0;
	case EVENT_LABEL:
		return HASH_COUNT(checkpoint->by_kind[EVENT_LABEL]);
	case EVENT_SETTING:
		return (int64_t)crc32(0, (const Bytef *)event->setting.name,
				      (uInt)strlen(event->setting.name));
	case EVENT_WARNING:
		return event->warning.code;
	case EVENT_GPU_DEVICE:
		return event->gpu_device.index;
	case EVENT_GPU_NAME:
		return event->gpu_name.id;
	case EVENT_PROFILE_PROCESS:
		return event->process.pid;
	case EVENT_PROFILE_NAME:
		return event->name.id;
	case EVENT_PROFILE_FRAME:
		return event->frame.id;
	default:
		return UNKNOWN;
	}
}

void checkpoint_take(struct checkpoint *checkpoint, const struct event *event)
{
	struct event_key key = { event->pid, lasting_id(checkpoint, event) };
	struct saved_event *saved;

	if (!known(key.id))
		return;
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_FIND(hh, checkpoint->by_kind[event->kind], &key, sizeof(key), saved);
	if (!saved && checkpoint->bytes >= MAX_CHECKPOINT_BYTES)
		return;
	if (!saved) {
		saved = xzalloc(sizeof(*saved));
		saved->key = key;
		HASH_ADD(hh, checkpoint->by_kind[event->kind], key, sizeof(key), saved);
		checkpoint->count++;
		checkpoint->bytes += sizeof(*saved);
	}
	checkpoint->bytes -= saved->encoded.capacity;
	saved->encoded.size = 0;
	event_encode(&saved->encoded, event, &(int64_t){ 0 });
	checkpoint->bytes += saved->encoded.capacity;
}

void checkpoint_send(const struct checkpoint *checkpoint, int64_t time_ns,
		     const struct event_sink *sink)
{
	/* Going by kind puts each name before the frames that use it. */
	for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++) {
		for (const struct saved_event *saved = checkpoint->by_kind[kind]; saved;
		     saved = saved->hh.next) {
			struct event event;

			event_decode(saved->encoded.data, saved->encoded.size, &event,
				     &(int64_t){ 0 });
			if (kind == EVENT_RUN)
				event.run.began_ns = event.time_ns;
			if (kind == EVENT_GPU_STATE)
				event.gpu_state.since_ns = time_ns;
			event.time_ns = time_ns;
			event_send(sink, &event);
		}
	}
}

void checkpoint_free(struct checkpoint *checkpoint)
{
	for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++) {
		FOR_EACH_REMOVED (saved, checkpoint->by_kind[kind]) {
			buffer_free(&saved->encoded);
			free(saved);
		}
	}
	*checkpoint = (struct checkpoint){};
}
