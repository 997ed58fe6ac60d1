/* A queue for the events that come in order, and a heap for those that come late. */
#include "capture/merger.h"

#include <stdlib.h>
#include <string.h>

#include "capture/codec.h"

/* The least time between watermarks with no event between them, to keep an idle capture small. */
#define IDLE_WATERMARK_NS (200 * NS_PER_MS)

struct position {
	int64_t time_ns;
	uint64_t order; /* of arrival, which breaks ties */
};

struct late_event {
	struct position position;
	char *bytes;
	size_t size;
};

struct merger {
	struct event_sink output;
	uint64_t next_order;
	int64_t watermark_ns;
	size_t count;

	struct buffer queue;   /* for each event, a struct position and then its encoding */
	size_t released_bytes; /* at the front of the queue */
	int64_t newest_ns;

	struct buffer heap, encoded; /* a min-heap of struct late_event, and scratch space */
};

static bool precedes(struct position a, struct position b)
{
	return a.time_ns != b.time_ns ? a.time_ns < b.time_ns : a.order < b.order;
}

static struct late_event pop(struct buffer *list)
{
	struct late_event *heap = (struct late_event *)list->data;
	size_t count = (list->size -= sizeof(*heap)) / sizeof(*heap), at = 0;
	struct late_event oldest = heap[0], last = heap[count];

	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count &&
			 precedes(heap[child + 1].position, heap[child].position);
		if (!precedes(heap[child].position, last.position))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return oldest;
}

static void push(struct buffer *list, struct late_event new)
{
	size_t at = ITEM_COUNT(new, list);

	buffer_append(list, &new, sizeof(new));

	struct late_event *heap = (struct late_event *)list->data;

	for (; at && precedes(new.position, heap[(at - 1) / 2].position); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = new;
}

/*
 * Gives out one event, and returns its size. An event that does not decode is dropped, as a replay
 * could not read it either.
 */
static size_t release(struct merger *merger, const char *bytes, size_t size)
{
	struct event event;

	merger->count--;
	if (event_decode(bytes, size, &event, &(int64_t){ 0 }) > 0)
		event_send(&merger->output, &event);
	return event_size(bytes);
}

static bool release_oldest(struct merger *merger, int64_t until_ns)
{
	const struct late_event *late = merger->heap.size ? (void *)merger->heap.data : NULL;
	size_t queued_bytes = merger->queue.size - merger->released_bytes;
	struct position first = { INT64_MAX, UINT64_MAX };

	if (queued_bytes)
		memcpy(&first, merger->queue.data + merger->released_bytes, sizeof(first));
	if (late && precedes(late->position, first)) {
		if (late->position.time_ns > until_ns)
			return false;

		struct late_event oldest = pop(&merger->heap);

		release(merger, oldest.bytes, oldest.size);
		free(oldest.bytes);
		return true;
	}
	if (!queued_bytes || first.time_ns > until_ns)
		return false;
	merger->released_bytes += sizeof(first);
	merger->released_bytes += release(merger, merger->queue.data + merger->released_bytes,
					  queued_bytes - sizeof(first));
	if (merger->released_bytes > merger->queue.size / 2) {
		buffer_drop_front(&merger->queue, merger->released_bytes);
		merger->released_bytes = 0;
	}
	return true;
}

static void add(void *context, const struct event *event)
{
	struct merger *merger = context;
	struct position position = { event->time_ns, merger->next_order++ };
	struct buffer *encoded = &merger->encoded;

	if (merger->count == MAX_MERGED_EVENTS)
		release_oldest(merger, INT64_MAX);
	merger->count++;
	if (!merger->queue.size || event->time_ns >= merger->newest_ns) {
		merger->newest_ns = event->time_ns;
		buffer_append(&merger->queue, &position, sizeof(position));
		event_encode(&merger->queue, event, &(int64_t){ 0 });
		return;
	}
	encoded->size = 0;
	event_encode(encoded, event, &(int64_t){ 0 });
	push(&merger->heap,
	     (struct late_event){
		     position, memcpy(xrealloc(NULL, encoded->size), encoded->data, encoded->size),
		     encoded->size });
}

struct merger *merger_new(struct event_sink output)
{
	struct merger *merger = xzalloc(sizeof(*merger));

	merger->output = output;
	return merger;
}

void merger_free(struct merger *merger)
{
	if (!merger)
		return;
	FOR_EACH_ITEM (struct late_event, late, &merger->heap)
		free(late->bytes);
	buffer_free(&merger->heap);
	buffer_free(&merger->queue);
	buffer_free(&merger->encoded);
	free(merger);
}

struct event_sink merger_input(struct merger *merger)
{
	return (struct event_sink){ add, merger };
}

void merger_release(struct merger *merger, int64_t until_ns)
{
	bool idle = true;

	while (release_oldest(merger, until_ns))
		idle = false;
	if (idle && until_ns - merger->watermark_ns < IDLE_WATERMARK_NS)
		return;
	merger->watermark_ns = until_ns;
	event_send(&merger->output, &(struct event){ EVENT_WATERMARK, until_ns });
}
