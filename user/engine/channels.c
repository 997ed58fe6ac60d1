/* Finds the engine that a socket's messages belong to, and hands them to its adapter. */
#include <errno.h>
#include <stdlib.h>

#include "engine/engine.h"

struct direction {
	struct zmtp stream;
	struct link *link;
	bool write;
	bool interrupted; /* it was being followed, and has not been joined again */
};

struct link {
	const struct event_sink *sink;
	struct ledger *ledger;
	const struct engine *engine;
	int pid;
	bool warned;
	struct direction directions[2];
};

static void send_lost(const struct link *link, int64_t time_ns)
{
	event_send(link->sink, &(struct event){ EVENT_LINK_LOST, time_ns, .pid = link->pid });
}

static bool recognise(void *context, const struct zmtp_message *message, bool whole)
{
	struct direction *direction = context;
	struct link *link = direction->link;
	const struct engine *const *engine = engines;

	while (*engine &&
	       !((*engine)->recognise && (*engine)->recognise(direction->write, message, whole)))
		engine++;
	if (!*engine || !whole)
		return *engine;
	if (link->engine != *engine)
		event_send(link->sink,
			   &(struct event){ EVENT_LINK, message->time_ns, .pid = link->pid,
					    .link = { (*engine)->name } });
	link->engine = *engine;
	/* Requests submitted since the gap began may have had outputs in it too. */
	if (direction->interrupted)
		send_lost(link, message->time_ns);
	direction->interrupted = false;
	return true;
}

static void take(void *context, const struct zmtp_message *message)
{
	const struct direction *direction = context;
	struct link *link = direction->link;
	struct origin origin = { link->sink, link->ledger, link->pid, message->time_ns };
	int error = link->engine->decode(direction->write, message, &origin);

	if (!error)
		return;
	send_lost(link, message->time_ns);
	if (!link->warned)
		event_send(link->sink,
			   &(struct event){
				   EVENT_NOTE, message->time_ns,
				   .note = { error == -E2BIG ? NOTE_LIMIT : NOTE_LINK_UNKNOWN } });
	link->warned = true;
}

static void missed(void *context, int64_t time_ns)
{
	struct direction *direction = context;

	direction->interrupted = !direction->stream.joined;
	send_lost(direction->link, time_ns);
}

static void *open_link(void *ledger, const struct event_sink *sink, int pid)
{
	static const struct zmtp_handler handler = { recognise, take, missed };
	struct link *link = xzalloc(sizeof(*link));

	link->sink = sink;
	link->ledger = ledger;
	link->pid = pid;
	for (int write = 0; write < 2; write++) {
		struct direction *direction = &link->directions[write];

		*direction = (struct direction){ { &handler, direction }, link, write };
	}
	return link;
}

static bool feed_link(void *context, bool write, const char *data, size_t size, int64_t time_ns)
{
	struct link *link = context;

	zmtp_feed(&link->directions[write].stream, data, size, time_ns);
	return link->engine;
}

static void skip_gap(void *context, int64_t time_ns)
{
	struct link *link = context;

	for (int write = 0; write < 2; write++) {
		link->directions[write].interrupted = true;
		zmtp_reset(&link->directions[write].stream);
	}
	if (link->engine)
		send_lost(link, time_ns);
}

static void close_link(void *context)
{
	struct link *link = context;

	for (int write = 0; write < 2; write++)
		zmtp_reset(&link->directions[write].stream);
	free(link);
}

static size_t held_bytes(const void *context)
{
	const struct direction *directions = ((const struct link *)context)->directions;

	return directions[0].stream.pending.capacity + directions[1].stream.pending.capacity;
}

struct link_reader engine_links(struct ledger *ledger)
{
	return (struct link_reader){
		ledger, open_link, feed_link, skip_gap, close_link, held_bytes
	};
}
