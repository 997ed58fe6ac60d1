#include "capture/merger.h"

#include <stdlib.h>
#include <string.h>

#include "capture/codec.h"

/* Watermarks are all that an idle server's capture holds, so they are then spaced out. */
#define IDLE_WATERMARK_NS (200 * NS_PER_MS)

struct entry {
	int64_t time_ns;
	uint64_t order;
	char *bytes;
	size_t size;
};

struct merger {
	struct event_sink output;
	struct buffer encoded;
	uint64_t next_order;
	int64_t watermark_ns;
	size_t count;
	struct entry heap[MAX_MERGED_EVENTS];
};

static bool precedes(const struct entry *a, const struct entry *b)
{
	return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->order < b->order;
}

static void release_oldest(struct merger *merger)
{
	struct entry *heap = merger->heap, oldest = heap[0], last = heap[--merger->count];
	struct event event;
	int64_t clock_ns = 0;
	size_t at = 0;

	for (size_t child = 1; child < merger->count; at = child, child = 2 * at + 1) {
		child += child + 1 < merger->count && precedes(&heap[child + 1], &heap[child]);
		if (!precedes(&heap[child], &last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	if (event_decode(oldest.bytes, oldest.size, &event, &clock_ns) > 0)
		event_send(&merger->output, &event);
	free(oldest.bytes);
}

static void add(void *context, const struct event *event)
{
	struct merger *merger = context;
	struct entry entry = { .time_ns = event->time_ns, .order = merger->next_order++ };
	int64_t clock_ns = 0;

	if (merger->count == MAX_MERGED_EVENTS)
		release_oldest(merger);
	merger->encoded.size = 0;
	event_encode(&merger->encoded, event, &clock_ns);
	entry.size = merger->encoded.size;
	entry.bytes = memcpy(xrealloc(NULL, entry.size), merger->encoded.data, entry.size);

	size_t at = merger->count++;

	for (; at && precedes(&entry, &merger->heap[(at - 1) / 2]); at = (at - 1) / 2)
		merger->heap[at] = merger->heap[(at - 1) / 2];
	merger->heap[at] = entry;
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
	for (size_t i = 0; i < merger->count; i++)
		free(merger->heap[i].bytes);
	buffer_free(&merger->encoded);
	free(merger);
}

struct event_sink merger_input(struct merger *merger)
{
	return (struct event_sink){ add, merger };
}

void merger_release(struct merger *merger, int64_t until_ns)
{
	bool idle = !merger->count || merger->heap[0].time_ns > until_ns;

	if (idle && until_ns - merger->watermark_ns < IDLE_WATERMARK_NS)
		return;
	merger->watermark_ns = until_ns;
	while (merger->count && merger->heap[0].time_ns <= until_ns)
		release_oldest(merger);
	event_send(&merger->output, &(struct event){ EVENT_WATERMARK, until_ns });
}
