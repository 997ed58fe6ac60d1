/* The table of a server's sockets: routes each record, and bounds their number and memory. */
#include "wire/sockets.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/warm.h"
#include "wire/outbound.h"
#include "wire/peer.h"
#include "wire/protocol.h"
#include "wire/tls/tls.h"

/* A closed socket is kept this long, as the record of a last send can come after the close. */
#define LINGER_NS (200 * NS_PER_MS)
/*
 * A closed socket with unread bytes is kept for up to this many times LINGER_NS, because a stalled
 * server can read a request long after its client reset the connection.
 */
#define MAX_UNREAD_LINGERS 300

struct sockets {
	struct protocols protocols;
	struct socket *by_id;
	struct socket *open;   /* the longest idle first */
	struct socket *closed; /* the oldest first */
	int64_t last_exchange; /* the number given to the newest exchange */
	struct prompt_index *prompts;
	struct budget budget;
	struct outbound outbound;
};

static void remove_from_list(struct sockets *sockets, struct socket *socket)
{
	struct socket **list = known(socket->closed_ns) ? &sockets->closed : &sockets->open;

	DL_DELETE(*list, socket);
}

static void linger(struct sockets *sockets, struct socket *socket, int64_t from_ns)
{
	remove_from_list(sockets, socket);
	socket->closed_ns = from_ns;
	DL_APPEND(sockets->closed, socket);
}

static void forget(struct sockets *sockets, struct socket *socket)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(sockets->by_id, socket);
	remove_from_list(sockets, socket);
	protocol_free(socket);
	arrivals_clear(&socket->base.arrivals);
	share_resize(&socket->base.share, socket->counted_bytes, 0);
	free(socket);
}

static struct socket *find_or_add(struct sockets *sockets, const struct socket_record *record)
{
	uint64_t id = record->socket;
	int64_t time_ns = (int64_t)record->time_ns;
	struct socket *socket;

	HASH_FIND(hh, sockets->by_id, &id, sizeof(id), socket);
	if (socket) {
		/* Move it to the end once a second at most: a move touches two other sockets. */
		if (!known(socket->closed_ns) && time_ns - socket->requeued_ns > NS_PER_S) {
			socket->requeued_ns = time_ns;
			remove_from_list(sockets, socket);
			DL_APPEND(sockets->open, socket);
		}
		return socket;
	}
	if (HASH_COUNT(sockets->by_id) == MAX_SOCKETS) {
		struct socket *oldest = sockets->closed ?: sockets->open;

		if (oldest->http && !sockets->closed)
			protocols_warn(&sockets->protocols, WARNING_LIMIT, time_ns);
		protocol_lose_bytes(oldest, time_ns);
		forget(sockets, oldest);
	}
	socket = xzalloc(sizeof(*socket));
	socket->id = id;
	socket->requeued_ns = time_ns;
	socket->protocols = &sockets->protocols;
	socket->base.sink = sockets->protocols.options.sink;
	socket->base.last_exchange = &sockets->last_exchange;
	socket->base.share.budget = &sockets->budget;
	socket->base.prompts = sockets->prompts;
	socket->base.left_ns = socket->closed_ns = UNKNOWN;
	HASH_ADD(hh, sockets->by_id, id, sizeof(id), socket);
	DL_APPEND(sockets->open, socket);
	return socket;
}

static void take_open(struct socket *socket, const struct socket_record *record, const char *data)
{
	struct socket_peer peer;

	memcpy(&peer, data, sizeof(peer));
	peer_describe(socket->base.peer, sizeof(socket->base.peer), peer);
	socket->base.port = peer.local_port;
	if (!(record->flags & FLAG_FRESH))
		return;
	socket->is_fresh = socket->awaits_first_bytes = socket->offset_known[0] = true;
	socket->next_offset[0] = record->offset;
	/* Bytes that came with the handshake's last ACK get no RECORD_SEGMENT. */
	arrivals_add(&socket->base.arrivals,
		     (struct arrival){ record->offset, .time_ns = (int64_t)record->time_ns });
}

/*
 * Updates the socket's share of the budget. An engine channel is not counted, because it carries no
 * untrusted input and must never be given up.
 */
static void recount(struct socket *socket)
{
	size_t bytes = socket->is_channel ? 0 : socket->base.arrivals.list.capacity;

	if (socket->channel && !socket->is_channel)
		bytes += socket->protocols->options.channels.held_bytes(socket->channel);
	share_resize(&socket->base.share, socket->counted_bytes, bytes);
	socket->counted_bytes = bytes;
}

/*
 * Drops the state of the sockets that use the most memory, until a quarter of the budget is free.
 * Their open exchanges end as lost.
 */
static void give_up_largest(struct sockets *sockets, int64_t time_ns)
{
	const size_t *held_bytes = &sockets->budget.held_bytes, enough = MAX_HELD_BYTES / 4 * 3;

	protocols_warn(&sockets->protocols, WARNING_LIMIT, time_ns);
	for (size_t least = MAX_HELD_BYTES; least && *held_bytes > enough; least /= 2)
		for (struct socket *socket = sockets->by_id; socket && *held_bytes > enough;
		     socket = socket->hh.next) {
			if (socket->base.share.held_bytes < least)
				continue;
			protocol_give_up(socket, time_ns);
			recount(socket);
		}
}

/* Takes a record of a socket without TLS, or a record that the TLS filter has made. */
static void take_plaintext(void *context, const struct socket_record *record, const char *data)
{
	struct sockets *sockets = context;
	struct socket *socket = find_or_add(sockets, record);
	int64_t time_ns = (int64_t)record->time_ns;

	warm_use(socket, sizeof(*socket));
	sockets->budget.now_ns = MAX(sockets->budget.now_ns, time_ns);
	socket->base.tcp |= record->flags & FLAG_TCP; /* a RECORD_DROPPED lacks the flag */
	if (record->flags & FLAG_AFTER_DROP || record->kind == RECORD_DROPPED) {
		socket->has_lost_records = true;
		protocol_lose_bytes(socket, time_ns);
	}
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
		protocol_take_bytes(socket, *record, data);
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
		/* A client that closes with bytes unread sends a reset, with no RECORD_SHUT. */
		if (socket->http && socket->base.is_client && !known(socket->base.left_ns))
			connection_shut(socket->http, time_ns);
		break;
	case RECORD_BYPASSED:
		protocols_warn(&sockets->protocols, WARNING_BYPASSED, time_ns);
		protocol_lose_bytes(socket, time_ns);
		break;
	default:
		break;
	}
	/* Only TCP sockets get a RECORD_CLOSED. Others count as closed when the peer leaves. */
	if (!known(socket->closed_ns) && (record->kind == RECORD_CLOSED ||
					  (record->kind == RECORD_PEER_LEFT && !socket->base.tcp)))
		linger(sockets, socket, time_ns);
	recount(socket);
	if (sockets->budget.held_bytes > MAX_HELD_BYTES)
		give_up_largest(sockets, time_ns);
}

struct sockets *sockets_new(const struct sockets_options *options)
{
	struct sockets *sockets = xzalloc(sizeof(*sockets));

	sockets->protocols.tls =
		tls_new(&(struct tls_options){ .plaintext = { take_plaintext, sockets },
					       .warnings = options->sink,
					       .mute = options->mute,
					       .probe = options->probe_tls,
					       .context = options->context });
	sockets->protocols.options = *options;
	sockets->outbound.sink = options->sink;
	sockets->prompts = prompt_index_new(table_seed);
	return sockets;
}

size_t sockets_free(struct sockets *sockets)
{
	if (!sockets)
		return 0;
	outbound_flush(&sockets->outbound, INT64_MAX);
	tls_free(sockets->protocols.tls);
	while (sockets->by_id)
		forget(sockets, sockets->by_id);

	size_t held_bytes = sockets->budget.held_bytes;

	prompt_index_free(sockets->prompts);
	free(sockets);
	return held_bytes;
}

static void note_tls(const struct sockets *sockets, uint64_t id)
{
	struct socket *socket;

	HASH_FIND(hh, sockets->by_id, &id, sizeof(id), socket);
	if (socket)
		socket->has_begun_tls = true;
}

void sockets_take(struct sockets *sockets, const struct socket_record *record, const char *data)
{
	if (record->kind == RECORD_OPEN && record->flags & FLAG_TLS)
		note_tls(sockets, record->socket);
	if (record->kind == RECORD_SERVICE_WAIT)
		outbound_take(&sockets->outbound, record, data);
	else if (!tls_filter(sockets->protocols.tls, record, data))
		take_plaintext(sockets, record, data);
}

void sockets_expire(struct sockets *sockets, int64_t now_ns, bool had_loss)
{
	outbound_flush(&sockets->outbound, now_ns);
	tls_expire(sockets->protocols.tls, now_ns, had_loss);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (sockets->closed && now_ns - sockets->closed->closed_ns > LINGER_NS) {
		struct socket *socket = sockets->closed;

		if (arrivals_unread(&socket->base.arrivals, socket->next_offset[0]) &&
		    socket->linger_count++ < MAX_UNREAD_LINGERS) {
			linger(sockets, socket, now_ns);
			continue;
		}
		protocol_close_http(socket, ENDING_CUT, now_ns);
		forget(sockets, socket);
	}
}

/* On other sockets some reads may have gone unseen, so their bytes only seem to be unread. */
static bool shows_every_read(const struct sockets *sockets, const struct socket *socket,
			     int64_t http_port)
{
	if (socket->http)
		return socket->offset_known[0];
	return socket->awaits_first_bytes && !socket->has_begun_tls && !socket->has_lost_records &&
	       (socket->base.port == http_port ||
		isset(sockets->protocols.http_ports, (uint16_t)socket->base.port));
}

struct unread sockets_unread(const struct sockets *sockets, int64_t http_port, int64_t until_ns)
{
	struct unread unread = { .since_ns = until_ns };

	for (const struct socket *socket = sockets->open; socket; socket = socket->next) {
		const struct arrivals *arrivals = &socket->base.arrivals;

		if (socket->base.is_client || known(socket->base.left_ns) ||
		    !shows_every_read(sockets, socket, http_port) ||
		    !arrivals_unread(arrivals, socket->next_offset[0]))
			continue;

		const struct arrival *first = arrivals_find(arrivals, socket->next_offset[0]);

		if (!first || first->time_ns > until_ns)
			continue;
		unread.count++;
		unread.since_ns = MIN(unread.since_ns, first->time_ns);
	}
	return unread;
}
