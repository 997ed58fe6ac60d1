/* Protocol detection for one socket. protocol.h explains the rules. */
#include "wire/protocol.h"

#include <errno.h>
#include <string.h>

#include "wire/http/frames.h"
#include "wire/http/http1.h"
#include "wire/http/http2.h"
#include "wire/tls/tls.h"

#define TLS_HANDSHAKE_PREFIX "\x16\x03"
#define TLS_DATA_PREFIX "\x17\x03"
#define ZMTP_SIGNATURE "\xff"

void protocols_warn(struct protocols *protocols, enum warning code, int64_t time_ns)
{
	if (!protocols->warned[code])
		event_send(&protocols->options.sink,
			   &(struct event){ EVENT_WARNING, time_ns, .warning = { code } });
	protocols->warned[code] = true;
}

void protocol_close_http(struct socket *socket, enum ending ending, int64_t time_ns)
{
	if (socket->http)
		connection_close(socket->http, ending, time_ns);
	socket->http = NULL;
}

static void close_channel(struct socket *socket)
{
	if (socket->channel)
		socket->protocols->options.channels.close(socket->channel);
	socket->channel = NULL;
	socket->channel_has_read = false;
}

void protocol_free(struct socket *socket)
{
	connection_free(socket->http);
	close_channel(socket);
}

void protocol_lose_bytes(struct socket *socket, int64_t time_ns)
{
	protocol_close_http(socket, ENDING_LOST, time_ns);
	if (socket->channel)
		socket->protocols->options.channels.gap(socket->channel, time_ns);
	socket->is_fresh = socket->awaits_first_bytes = false;
	socket->offset_known[0] = socket->offset_known[1] = false;
	arrivals_clear(&socket->base.arrivals);
}

void protocol_give_up(struct socket *socket, int64_t time_ns)
{
	protocol_lose_bytes(socket, time_ns);
	close_channel(socket);
}

static void mute(struct socket *socket, int64_t time_ns)
{
	const struct protocols *protocols = socket->protocols;

	protocol_give_up(socket, time_ns);
	socket->unrecognised_bytes = 0;
	if (!tls_mute(protocols->tls, socket->id))
		protocols->options.mute(protocols->options.context, socket->id);
}

static void count_unrecognised(struct socket *socket, const struct socket_record *record)
{
	socket->unrecognised_bytes += record->length;
	if (socket->unrecognised_bytes > MAX_UNRECOGNISED_BYTES)
		mute(socket, (int64_t)record->time_ns);
}

static bool has_prefix(const char *data, size_t size, const char *prefix)
{
	return size >= strlen(prefix) && !memcmp(data, prefix, strlen(prefix));
}

/* Takes bytes that are not part of an HTTP exchange. */
static void take_non_http(struct socket *socket, const struct socket_record *record,
			  const char *data)
{
	const struct channel_reader *channels = &socket->protocols->options.channels;
	int64_t time_ns = (int64_t)record->time_ns;

	if (socket->awaits_first_bytes && record->kind == RECORD_READ &&
	    !has_prefix(data, record->length, ZMTP_SIGNATURE)) {
		if (has_prefix(data, record->length, TLS_HANDSHAKE_PREFIX))
			protocols_warn(socket->protocols, WARNING_TLS, time_ns);
		mute(socket, time_ns);
		return;
	}
	if (socket->base.is_client && !socket->was_http) {
		if (has_prefix(data, record->length, TLS_HANDSHAKE_PREFIX) ||
		    has_prefix(data, record->length, TLS_DATA_PREFIX))
			protocols_warn(socket->protocols, WARNING_CLIENT_TLS, time_ns);
		mute(socket, time_ns);
	}
	if (socket->was_http2) {
		count_unrecognised(socket, record);
	} else if (record->flags & FLAG_FRAMES) {
		mute(socket, time_ns);
		return;
	}
	/* Bytes from an HTTP client must never be read as the engine's messages. */
	if (socket->was_http || socket->base.is_client)
		return;
	if (!socket->channel && isset(socket->protocols->http_ports, (uint16_t)socket->base.port)) {
		count_unrecognised(socket, record);
		return;
	}
	if (!socket->channel) {
		socket->channel =
			channels->open(channels->context, &socket->protocols->options.sink,
				       (int)record->pid, socket->base.prompts);
		if (socket->has_lost_records)
			channels->gap(socket->channel, time_ns);
	}
	socket->channel_has_read |= record->kind == RECORD_READ;
	socket->is_channel |= channels->feed(socket->channel, record->kind == RECORD_WRITE, data,
					     record->length, time_ns);
	if (!socket->is_channel)
		count_unrecognised(socket, record);
}

static bool is_unconfirmed_http2(const struct socket *socket)
{
	return socket->http && socket->read_as == AS_HTTP2_MIDWAY && !socket->was_http2;
}

/* Starts a reader for the version of HTTP that these bytes look like, if any. */
static void start_http(struct socket *socket, const struct socket_record *record, const char *data)
{
	bool is_request = (record->kind == RECORD_WRITE) == socket->base.is_client;
	bool is_undecided = !socket->http || is_unconfirmed_http2(socket);
	size_t seen_bytes = socket->after_lone_p, size = record->length;

	socket->base.grpc_methods = socket->protocols->options.channels.grpc_methods;
	if (socket->channel_has_read && size < strlen("POST"))
		is_request = false;
	if (is_request)
		socket->after_lone_p = !socket->http && size == 1 && *data == 'P';
	if (is_request && (is_undecided || seen_bytes) && seen_bytes + size > 1 &&
	    http2_continues_preface(data, size, seen_bytes)) {
		protocol_close_http(socket, ENDING_LOST, (int64_t)record->time_ns);
		socket->http = http2_new(&socket->base, seen_bytes);
		socket->read_as = AS_HTTP2;
	} else if (is_request &&
		   (!socket->http || (is_unconfirmed_http2(socket) && size >= strlen("POST /"))) &&
		   !socket->was_http2 && http1_starts_request(data, size)) {
		protocol_close_http(socket, ENDING_LOST, (int64_t)record->time_ns);
		socket->http = http1_new(&socket->base);
		socket->read_as = AS_HTTP1;
		socket->was_http |= socket->awaits_first_bytes || size >= strlen("POST /");
		close_channel(socket);
	} else if (!socket->http && frames_could_start(data, size) &&
		   (socket->was_http2 ||
		    (socket->base.tcp && !socket->is_fresh && !socket->was_http))) {
		socket->http = http2_join(&socket->base);
		socket->read_as = AS_HTTP2_MIDWAY;
	}
}

/* Until HTTP/2 is confirmed, a front end's socket is also read as a possible engine channel. */
static void confirm_http2(struct socket *socket, const struct socket_record *record,
			  const char *data)
{
	int64_t time_ns = (int64_t)record->time_ns;

	if (http2_is_confirmed(socket->http)) {
		if (is_unconfirmed_http2(socket))
			protocols_warn(socket->protocols, WARNING_HTTP2_MIDWAY, time_ns);
		socket->was_http = socket->was_http2 = true;
		socket->unrecognised_bytes = 0;
		close_channel(socket);
	} else if (is_unconfirmed_http2(socket) && record->flags & (FLAG_FRAMES | FLAG_CLIENT)) {
		count_unrecognised(socket, record);
	} else if (is_unconfirmed_http2(socket)) {
		take_non_http(socket, record, data);
		if (socket->is_channel)
			protocol_close_http(socket, ENDING_LOST, time_ns);
	}
}

static void take_http(struct socket *socket, const struct socket_record *record, const char *data)
{
	int64_t time_ns = (int64_t)record->time_ns;
	int error = connection_feed(socket->http, record, data);

	if (error == -E2BIG)
		protocols_warn(socket->protocols, WARNING_LIMIT, time_ns);
	/* The kernel unmutes only for HTTP/1, so HTTP/2 stays unmuted and is joined again. */
	if (error && socket->was_http && !socket->was_http2)
		mute(socket, time_ns);
	else if (error)
		protocol_close_http(socket, ENDING_LOST, time_ns);
	if (socket->read_as == AS_HTTP1)
		return;
	if (error)
		take_non_http(socket, record, data);
	else
		confirm_http2(socket, record, data);
}

void protocol_take_bytes(struct socket *socket, struct socket_record record, const char *data)
{
	bool write = record.kind == RECORD_WRITE;
	int64_t time_ns = (int64_t)record.time_ns;

	if (socket->offset_known[write]) {
		/* After a reset, a read's offset is one too low: see describe_tcp_read(). */
		record.offset += !write && record.offset + 1 == socket->next_offset[write];
		if (record.offset != socket->next_offset[write])
			protocol_lose_bytes(socket, time_ns);
	}
	socket->offset_known[write] = true;
	socket->next_offset[write] = record.offset + record.length;
	/* Earlier bytes of a router's socket may have been read with the directions swapped. */
	if (record.flags & FLAG_CLIENT && !socket->base.is_client) {
		protocol_close_http(socket, ENDING_LOST, time_ns);
		socket->base.is_client = true;
	}
	if (!socket->is_channel)
		start_http(socket, &record, data);
	if (socket->http)
		take_http(socket, &record, data);
	else
		take_non_http(socket, &record, data);
	if (socket->was_http && socket->base.port && !socket->base.is_client)
		setbit(socket->protocols->http_ports, (uint16_t)socket->base.port);
	socket->awaits_first_bytes = false;
	if (!write)
		arrivals_consume(&socket->base.arrivals, socket->next_offset[write], time_ns);
}
