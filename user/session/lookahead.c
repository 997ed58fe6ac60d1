/* A queue of encoded events between a scout and the real timeline. */
#include "session/lookahead.h"

#include <stdlib.h>

#include "capture/codec.h"

#define LOOKAHEAD_NS (500 * NS_PER_MS)
/* Past this, events are given out sooner. */
#define MAX_QUEUED_BYTES (16 * MIB)
/* A proxy makes its first call long before it has answered this many requests. */
#define REQUESTS_TO_JUDGE 256

struct lookahead {
	struct hop_source *source;
	struct timeline *scout;
	struct event_sink output;
	struct sides_seen sides;
	bool is_resting;
	int64_t now_ns;
	struct buffer queue;
	size_t released_bytes; /* at the front of the queue */
};

void sides_take(struct sides_seen *sides, const struct event *event)
{
	sides->requests += (event->kind == EVENT_REPLY && event->reply.status == 200) ||
			   (event->kind == EVENT_SUBMIT && !sides->has[SIDE_SERVER]);
	if (event->kind == EVENT_REQUEST)
		sides->has[event->request.is_client == 1 ? SIDE_CLIENT : SIDE_SERVER] = true;
}

static bool has_both(const struct sides_seen *sides)
{
	return sides->has[SIDE_CLIENT] && sides->has[SIDE_SERVER];
}

bool sides_are_one(const struct sides_seen *sides)
{
	return sides->requests >= REQUESTS_TO_JUDGE && !has_both(sides);
}

struct lookahead *lookahead_new(struct hop_source *source, struct event_sink output)
{
	struct lookahead *lookahead = xzalloc(sizeof(*lookahead));

	*lookahead = (struct lookahead){ source, hops_new_scout(source), output };
	return lookahead;
}

void lookahead_free(struct lookahead *lookahead)
{
	if (!lookahead)
		return;
	timeline_free(lookahead->scout);
	buffer_free(&lookahead->queue);
	free(lookahead);
}

static void release(struct lookahead *lookahead, int64_t until_ns)
{
	struct buffer *queue = &lookahead->queue;

	while (lookahead->released_bytes < queue->size) {
		const char *data = queue->data + lookahead->released_bytes;
		size_t left = queue->size - lookahead->released_bytes;
		struct event event;
		long size = event_decode(data, left, &event, &(int64_t){ 0 });

		if (size > 0 && event.time_ns > until_ns && left < MAX_QUEUED_BYTES)
			break;
		lookahead->released_bytes += event_size(data);
		if (size > 0)
			event_send(&lookahead->output, &event);
	}
	if (2 * lookahead->released_bytes <= queue->size)
		return;
	buffer_drop_front(queue, lookahead->released_bytes);
	lookahead->released_bytes = 0;
}

/* What a scout needs, in order to go on later. */
static bool describes_the_run(enum event_kind kind)
{
	return (kind < EVENT_REQUEST && kind != EVENT_WATERMARK) || kind == EVENT_CHANNEL;
}

void lookahead_take(void *context, const struct event *event)
{
	struct lookahead *lookahead = context;
	struct hop_source *source = lookahead->source;
	struct sides_seen *sides = &lookahead->sides;
	bool has_others = hops_running_sources(source) > 1;

	sides_take(sides, event);

	bool is_resting = !has_others && sides_are_one(sides);

	if (is_resting && !lookahead->is_resting)
		hops_rest(source, lookahead->scout);
	lookahead->is_resting = is_resting;
	if (!is_resting || describes_the_run(event->kind))
		hops_scout(source, lookahead->scout, event);
	if (event->kind == EVENT_WATERMARK) {
		lookahead->now_ns = event->time_ns;
		hops_link(source->hops, event->time_ns, false);
	}

	/* The events before the first request say what is traced, which the user is told at once.
	 */
	bool holds_back = has_both(sides) ||
			  (has_others &&
			   (sides->requests || sides->has[SIDE_SERVER] || sides->has[SIDE_CLIENT]));

	if (!lookahead->queue.size && (!holds_back || !event->kind)) {
		event_send(&lookahead->output, event);
		return;
	}
	if (event->kind)
		event_encode(&lookahead->queue, event, &(int64_t){ 0 });
	if (event->kind == EVENT_WATERMARK || !holds_back ||
	    lookahead->queue.size > 2 * MAX_QUEUED_BYTES)
		release(lookahead, holds_back ? lookahead->now_ns - LOOKAHEAD_NS : INT64_MAX);
}

void lookahead_finish(struct lookahead *lookahead)
{
	timeline_finish(lookahead->scout);
}

void lookahead_flush(struct lookahead *lookahead)
{
	hops_link(lookahead->source->hops, lookahead->now_ns, true);
	release(lookahead, INT64_MAX);
}
