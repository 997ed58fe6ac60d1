#include "capture/checkpoint.h"

#include <stdlib.h>

#include "base/table.h"
#include "capture/codec.h"

struct fact {
	struct topic {
		int64_t pid, id;
	} topic;
	struct buffer encoded;
	UT_hash_handle hh;
};

/* An event replaces the one of its kind and pid that has the same id. UNKNOWN if it does not last.
 */
static int64_t id_of(const struct recap *recap, const struct event *event)
{
	switch (event->kind) {
	case EVENT_RUN:
	case EVENT_CLOCK:
	case EVENT_SERVER:
	case EVENT_LINK:
	case EVENT_GPU_STATE:
	case EVENT_GPU_CLOCK:
	case EVENT_PROFILE_START:
		return 0;
	case EVENT_LABEL:
		return HASH_COUNT(recap->by_kind[EVENT_LABEL]);
	case EVENT_NOTE:
		return event->note.code;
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

void recap_take(struct recap *recap, const struct event *event)
{
	struct topic topic = { event->pid, id_of(recap, event) };
	struct fact *fact;

	if (!known(topic.id))
		return;
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_FIND(hh, recap->by_kind[event->kind], &topic, sizeof(topic), fact);
	if (!fact && recap->bytes >= MAX_RECAP_BYTES)
		return;
	if (!fact) {
		fact = xzalloc(sizeof(*fact));
		fact->topic = topic;
		HASH_ADD(hh, recap->by_kind[event->kind], topic, sizeof(topic), fact);
		recap->count++;
		recap->bytes += sizeof(*fact);
	}
	recap->bytes -= fact->encoded.capacity;
	fact->encoded.size = 0;
	event_encode(&fact->encoded, event, &(int64_t){ 0 });
	recap->bytes += fact->encoded.capacity;
}

void recap_tell(const struct recap *recap, int64_t time_ns, const struct event_sink *sink)
{
	/* In the order of the kinds, a name comes before the frames that use it. */
	for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++) {
		for (const struct fact *fact = recap->by_kind[kind]; fact; fact = fact->hh.next) {
			struct event event;

			event_decode(fact->encoded.data, fact->encoded.size, &event,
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

void recap_free(struct recap *recap)
{
	for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++) {
		struct fact *fact = recap->by_kind[kind];

		HASH_CLEAR(hh, recap->by_kind[kind]);
		for (struct fact *next; fact; fact = next) {
			next = fact->hh.next;
			buffer_free(&fact->encoded);
			free(fact);
		}
	}
	*recap = (struct recap){};
}
