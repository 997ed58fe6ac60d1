/* Finds the engine that a socket's ZeroMQ messages belong to, and has that engine decode them. */
#include <errno.h>
#include <stdlib.h>

#include "engine/engine.h"

struct direction {
	struct zmtp stream;
	struct channel *channel;
	bool write;
	bool interrupted; /* there was a gap, and no message has been recognised since */
};

struct channel {
	const struct event_sink *sink;
	struct lru_map *remembered;
	struct prompt_index *prompts;
	const struct engine *engine;
	int pid;
	bool warned;
	struct direction directions[2];
};

static void send_lost(const struct channel *channel, int64_t time_ns)
{
	event_send(channel->sink, &(struct event){ .kind = EVENT_CHANNEL_LOST,
						   .time_ns = time_ns,
						   .pid = channel->pid });
}

static bool recognise(void *context, const struct zmtp_message *message, bool whole)
{
	struct direction *direction = context;
	struct channel *channel = direction->channel;
	const struct engine *const *engine = engines;

	while (*engine &&
	       !((*engine)->recognise && (*engine)->recognise(direction->write, message, whole)))
		engine++;
	if (!*engine || !whole)
		return *engine;
	if (channel->engine != *engine)
		event_send(channel->sink, &(struct event){ .kind = EVENT_CHANNEL,
							   .time_ns = message->time_ns,
							   .pid = channel->pid,
							   .channel.engine = (*engine)->name });
	channel->engine = *engine;
	direction->stream.wants_attachments = direction->write && (*engine)->decode_attachment;
	/* Jobs submitted since the gap began may have lost outputs too, so report it again. */
	if (direction->interrupted)
		send_lost(channel, message->time_ns);
	direction->interrupted = false;
	return true;
}

static struct origin origin_of(const struct channel *channel, const struct zmtp_message *message)
{
	return (struct origin){
		.sink = channel->sink,
		.remembered = channel->remembered,
		.pid = channel->pid,
		.time_ns = message->time_ns,
		.prompts = channel->prompts,
	};
}

static void take_attachment(void *context, const struct zmtp_message *message, const char *data,
			    size_t size)
{
	const struct channel *channel = ((const struct direction *)context)->channel;
	struct origin origin = origin_of(channel, message);

	if (channel->engine->decode_attachment)
		channel->engine->decode_attachment(message, (struct bytes){ data, size }, &origin);
}

static void take(void *context, const struct zmtp_message *message)
{
	const struct direction *direction = context;
	struct channel *channel = direction->channel;
	struct origin origin = origin_of(channel, message);
	int error = channel->engine->decode(direction->write, message, &origin);

	if (!error)
		return;

	enum warning warning = error == -E2BIG ? WARNING_LIMIT : WARNING_CHANNEL_UNKNOWN;

	send_lost(channel, message->time_ns);
	if (!channel->warned)
		event_send(channel->sink, &(struct event){ .kind = EVENT_WARNING,
							   .time_ns = message->time_ns,
							   .warning.code = warning });
	channel->warned = true;
}

static void missed(void *context, int64_t time_ns)
{
	struct direction *direction = context;

	direction->interrupted = !direction->stream.joined;
	send_lost(direction->channel, time_ns);
}

static void *open_channel(void *remembered, const struct event_sink *sink, int pid,
			  struct prompt_index *prompts)
{
	static const struct zmtp_handler handler = {
		.recognise = recognise,
		.take = take,
		.take_attachment = take_attachment,
		.missed = missed,
	};
	struct channel *channel = xzalloc(sizeof(*channel));

	channel->sink = sink;
	channel->remembered = remembered;
	channel->prompts = prompts;
	channel->pid = pid;
	for (int write = 0; write < 2; write++) {
		struct direction *direction = &channel->directions[write];

		*direction = (struct direction){
			.stream = { .handler = &handler, .context = direction },
			.channel = channel,
			.write = write,
		};
	}
	return channel;
}

static bool feed_channel(void *context, bool write, const char *data, size_t size, int64_t time_ns)
{
	struct channel *channel = context;

	zmtp_feed(&channel->directions[write].stream, data, size, time_ns);
	return channel->engine;
}

static void skip_gap(void *context, int64_t time_ns)
{
	struct channel *channel = context;

	for (int write = 0; write < 2; write++) {
		channel->directions[write].interrupted = true;
		zmtp_reset(&channel->directions[write].stream);
	}
	if (channel->engine)
		send_lost(channel, time_ns);
}

static void close_channel(void *context)
{
	struct channel *channel = context;

	for (int write = 0; write < 2; write++)
		zmtp_reset(&channel->directions[write].stream);
	free(channel);
}

static size_t held_bytes(const void *context)
{
	const struct direction *directions = ((const struct channel *)context)->directions;

	return directions[0].stream.pending.capacity + directions[1].stream.pending.capacity +
	       directions[1].stream.awaiting.size;
}

struct channel_reader engine_channels(struct lru_map *remembered)
{
	return (struct channel_reader){
		.context = remembered,
		.open = open_channel,
		.feed = feed_channel,
		.gap = skip_gap,
		.close = close_channel,
		.held_bytes = held_bytes,
		.grpc_methods = engines_grpc_method,
	};
}
