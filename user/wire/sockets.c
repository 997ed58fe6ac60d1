#include "wire/sockets.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "wire/http.h"

/* The probe of a last send can follow the close that the send provoked. */
#define LINGER_NS (200 * NS_PER_MS)
/* A stalled server can read a request long after its client reset the connection. */
#define UNREAD_LINGERS 300

#define TLS_HANDSHAKE "\x16\x03"
#define TLS_DATA "\x17\x03"
#define HTTP2_PREFACE "PRI * HTTP/2"
#define ZMTP_SIGNATURE "\xff"

struct socket {
	uint64_t id;
	struct http_socket base;
	struct connection *http;
	void *link;
	bool is_link, was_http;
	bool unread; /* it opened under the trace, and its first bytes are still to come */
	bool offset_known[2];
	uint32_t next_offset[2]; /* for reads, and for writes */
	size_t unrecognised_bytes;
	int64_t closed_ns;
	int lingers;
	struct socket *prev, *next;
	UT_hash_handle hh;
};

struct sockets {
	struct sockets_options options;
	struct socket *by_id;
	struct socket *open;   /* the longest idle first */
	struct socket *closed; /* the oldest first */
	int64_t last_exchange;
	struct repeats repeats;
	bool noted[NOTES];
};

struct sockets *sockets_new(const struct sockets_options *options)
{
	struct sockets *sockets = xzalloc(sizeof(*sockets));

	sockets->options = *options;
	return sockets;
}

static void note(struct sockets *sockets, enum note code, int64_t time_ns)
{
	if (!sockets->noted[code])
		event_send(&sockets->options.sink,
			   &(struct event){ EVENT_NOTE, time_ns, .note = { code } });
	sockets->noted[code] = true;
}

static void close_http(struct socket *socket, enum ending ending, int64_t time_ns)
{
	if (socket->http)
		connection_close(socket->http, ending, time_ns);
	socket->http = NULL;
}

static void close_link(struct sockets *sockets, struct socket *socket)
{
	if (socket->link)
		sockets->options.links.close(socket->link);
	socket->link = NULL;
}

static void unlist(struct sockets *sockets, struct socket *socket)
{
	struct socket **list = known(socket->closed_ns) ? &sockets->closed : &sockets->open;

	DL_DELETE(*list, socket);
}

static void linger(struct sockets *sockets, struct socket *socket, int64_t from_ns)
{
	unlist(sockets, socket);
	socket->closed_ns = from_ns;
	DL_APPEND(sockets->closed, socket);
}

static void forget(struct sockets *sockets, struct socket *socket)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(sockets->by_id, socket);
	unlist(sockets, socket);
	connection_free(socket->http);
	close_link(sockets, socket);
	arrivals_clear(&socket->base.arrivals);
	free(socket);
}

void sockets_free(struct sockets *sockets)
{
	if (!sockets)
		return;
	while (sockets->by_id)
		forget(sockets, sockets->by_id);
	free(sockets);
}

static void lose_bytes(struct sockets *sockets, struct socket *socket, int64_t time_ns)
{
	close_http(socket, ENDING_LOST, time_ns);
	if (socket->link)
		sockets->options.links.gap(socket->link, time_ns);
	socket->unread = socket->offset_known[0] = socket->offset_known[1] = false;
	arrivals_clear(&socket->base.arrivals);
}

static struct socket *find_or_add(struct sockets *sockets, const struct socket_record *record)
{
	uint64_t id = record->socket;
	struct socket *socket;

	HASH_FIND(hh, sockets->by_id, &id, sizeof(id), socket);
	if (socket) {
		if (!known(socket->closed_ns)) {
			unlist(sockets, socket);
			DL_APPEND(sockets->open, socket);
		}
		return socket;
	}
	if (HASH_COUNT(sockets->by_id) == MAX_SOCKETS) {
		struct socket *oldest = sockets->closed ?: sockets->open;

		if (oldest->http && !sockets->closed)
			note(sockets, NOTE_LIMIT, (int64_t)record->time_ns);
		lose_bytes(sockets, oldest, (int64_t)record->time_ns);
		forget(sockets, oldest);
	}
	socket = xzalloc(sizeof(*socket));
	socket->id = id;
	socket->base.sink = sockets->options.sink;
	socket->base.last_exchange = &sockets->last_exchange;
	socket->base.repeats = &sockets->repeats;
	socket->base.tcp = record->flags & FLAG_TCP;
	socket->base.left_ns = socket->closed_ns = UNKNOWN;
	HASH_ADD(hh, sockets->by_id, id, sizeof(id), socket);
	DL_APPEND(sockets->open, socket);
	return socket;
}

static void describe_peer(char *to, size_t capacity, struct socket_peer peer)
{
	struct in6_addr v6;
	char address[INET6_ADDRSTRLEN];

	memcpy(&v6, peer.address, sizeof(v6));

	bool mapped = peer.family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&v6);

	if (peer.family == AF_INET || mapped) {
		inet_ntop(AF_INET, peer.address + (mapped ? 12 : 0), address, sizeof(address));
		snprintf(to, capacity, "%s:%u", address, peer.port);
	} else if (peer.family == AF_INET6) {
		inet_ntop(AF_INET6, peer.address, address, sizeof(address));
		snprintf(to, capacity, "[%s]:%u", address, peer.port);
	}
}

static void take_open(struct socket *socket, const struct socket_record *record, const char *data)
{
	struct socket_peer peer;

	memcpy(&peer, data, sizeof(peer));
	describe_peer(socket->base.peer, sizeof(socket->base.peer), peer);
	socket->base.port = peer.local_port;
	if (!(record->flags & FLAG_FRESH))
		return;
	socket->unread = socket->offset_known[0] = true;
	socket->next_offset[0] = record->offset;
	/* Bytes that ride on the handshake's last ACK get no record of their own. */
	arrivals_add(&socket->base.arrivals,
		     (struct arrival){ record->offset, .time_ns = (int64_t)record->time_ns });
}

static void mute(struct sockets *sockets, struct socket *socket, int64_t time_ns)
{
	lose_bytes(sockets, socket, time_ns);
	close_link(sockets, socket);
	socket->unrecognised_bytes = 0;
	sockets->options.mute(sockets->options.mute_context, socket->id);
}

static bool begins(const char *data, size_t size, const char *prefix)
{
	return size >= strlen(prefix) && !memcmp(data, prefix, strlen(prefix));
}

/* Takes bytes that are not part of an HTTP exchange. */
static void take_other(struct sockets *sockets, struct socket *socket,
		       const struct socket_record *record, const char *data)
{
	const struct link_reader *links = &sockets->options.links;
	int64_t time_ns = (int64_t)record->time_ns;

	if (socket->unread && record->kind == RECORD_READ &&
	    !begins(data, record->length, ZMTP_SIGNATURE)) {
		if (begins(data, record->length, TLS_HANDSHAKE))
			note(sockets, NOTE_TLS, time_ns);
		else if (begins(data, record->length, HTTP2_PREFACE))
			note(sockets, NOTE_HTTP2, time_ns);
		mute(sockets, socket, time_ns);
		return;
	}
	if (socket->base.is_client && !socket->was_http) {
		if (begins(data, record->length, TLS_HANDSHAKE) ||
		    begins(data, record->length, TLS_DATA))
			note(sockets, NOTE_CLIENT_TLS, time_ns);
		mute(sockets, socket, time_ns);
	}
	/* What a client sends must never pass for the engine's word. */
	if (socket->was_http || socket->base.is_client)
		return;
	if (!socket->link)
		socket->link =
			links->open(links->context, &sockets->options.sink, (int)record->pid);
	socket->is_link |= links->feed(socket->link, record->kind == RECORD_WRITE, data,
				       record->length, time_ns);
	socket->unrecognised_bytes += record->length;
	if (!socket->is_link && socket->unrecognised_bytes > MAX_UNRECOGNISED_BYTES)
		mute(sockets, socket, time_ns);
}

static void take_bytes(struct sockets *sockets, struct socket *socket, struct socket_record record,
		       const char *data)
{
	bool write = record.kind == RECORD_WRITE;
	int64_t time_ns = (int64_t)record.time_ns;

	if (socket->offset_known[write]) {
		/* A read after a reset is placed one too low: see describe_tcp_read(). */
		record.offset += !write && record.offset + 1 == socket->next_offset[write];
		if (record.offset != socket->next_offset[write])
			lose_bytes(sockets, socket, time_ns);
	}
	socket->offset_known[write] = true;
	socket->next_offset[write] = record.offset + record.length;
	socket->base.is_client |= record.flags & FLAG_CLIENT;
	if (!socket->http && !socket->is_link && write == socket->base.is_client &&
	    http_starts_request(data, record.length)) {
		socket->http = http_new(&socket->base);
		socket->was_http |= socket->unread || record.length >= strlen("POST /");
		close_link(sockets, socket);
	}

	int error = socket->http ? connection_feed(socket->http, &record, data) : 0;

	if (error == -E2BIG)
		note(sockets, NOTE_LIMIT, time_ns);
	if (error && socket->was_http)
		mute(sockets, socket, time_ns);
	else if (error)
		close_http(socket, ENDING_LOST, time_ns);
	else if (!socket->http)
		take_other(sockets, socket, &record, data);
	socket->unread = false;
	if (!write)
		arrivals_consume(&socket->base.arrivals, socket->next_offset[write], time_ns);
}

void sockets_take(struct sockets *sockets, const struct socket_record *record, const char *data)
{
	struct socket *socket = find_or_add(sockets, record);
	int64_t time_ns = (int64_t)record->time_ns;

	if (record->flags & FLAG_AFTER_DROP || record->kind == RECORD_DROPPED)
		lose_bytes(sockets, socket, time_ns);
	switch (record->kind) {
	case RECORD_OPEN:
		take_open(socket, record, data);
		break;
	case RECORD_SEGMENT:
		arrivals_add(&socket->base.arrivals,
			     (struct arrival){ record->offset, record->length,
					       record->flags & FLAG_WINDOW_CLOSED, time_ns });
		break;
	case RECORD_READ:
	case RECORD_WRITE:
		take_bytes(sockets, socket, *record, data);
		break;
	case RECORD_TRANSMITTED:
		if (socket->http)
			connection_transmitted(socket->http, record);
		break;
	case RECORD_PEER_LEFT:
		if (known(socket->base.left_ns))
			break;
		socket->base.left_ns = time_ns;
		if (socket->http)
			connection_peer_left(socket->http);
		break;
	case RECORD_SHUT:
		if (socket->http)
			connection_shut(socket->http, time_ns);
		break;
	case RECORD_CLOSED:
		/* Closing with bytes unread sends a reset, and goes straight to this. */
		if (socket->http && socket->base.is_client && !known(socket->base.left_ns))
			connection_shut(socket->http, time_ns);
		break;
	case RECORD_BYPASSED:
		note(sockets, NOTE_BYPASSED, time_ns);
		lose_bytes(sockets, socket, time_ns);
		break;
	default:
		break;
	}
	/* Only TCP tells when it is done with a socket. */
	if (!known(socket->closed_ns) && (record->kind == RECORD_CLOSED ||
					  (record->kind == RECORD_PEER_LEFT && !socket->base.tcp)))
		linger(sockets, socket, time_ns);
}

void sockets_expire(struct sockets *sockets, int64_t now_ns)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (sockets->closed && now_ns - sockets->closed->closed_ns > LINGER_NS) {
		struct socket *socket = sockets->closed;

		if (arrivals_unread(&socket->base.arrivals, socket->next_offset[0]) &&
		    socket->lingers++ < UNREAD_LINGERS) {
			linger(sockets, socket, now_ns);
			continue;
		}
		close_http(socket, ENDING_CUT, now_ns);
		forget(sockets, socket);
	}
}
