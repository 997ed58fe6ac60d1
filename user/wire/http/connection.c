/* Dates an HTTP connection's bytes, and the transmission of its first tokens. */
#include "wire/http/connection.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* A first token that was written, and that TCP has not sent yet. It can outlast its exchange. */
struct held_token {
	int64_t exchange, rtt_ns;
	uint32_t offset;
	bool by_nagle;
	struct held_token *next;
};

void connection_send(struct connection *connection, struct event event)
{
	event.time_ns = event.time_ns ?: connection->now_ns;
	if (!connection->is_silent)
		event_send(&connection->socket->sink, &event);
}

static uint32_t offset_of(const struct connection *connection, const char *byte)
{
	return connection->record->offset + (uint32_t)(byte - connection->data);
}

struct byte_times connection_byte_times(const struct connection *connection, const char *byte)
{
	const struct http_socket *socket = connection->socket;
	const struct arrival *arrival =
		socket->is_client ? NULL :
				    arrivals_find(&socket->arrivals, offset_of(connection, byte));

	return (struct byte_times){ arrival ? *arrival : (struct arrival){ .time_ns = UNKNOWN },
				    connection->now_ns };
}

static void send_transmitted(struct connection *connection, int64_t exchange, int64_t sent_ns,
			     int64_t rtt_ns)
{
	connection_send(connection, (struct event){ EVENT_TRANSMITTED, .exchange = exchange,
						    .transmitted = { sent_ns, rtt_ns } });
}

void connection_follow_token(struct connection *connection, int64_t exchange)
{
	const struct socket_record *record = connection->record;

	if (!connection->socket->tcp || !record) {
		send_transmitted(connection, exchange, UNKNOWN, UNKNOWN);
		return;
	}

	struct held_token token = {
		.exchange = exchange,
		.rtt_ns = record->rtt_us ? record->rtt_us * NS_PER_US : UNKNOWN,
		.offset = offset_of(connection, connection->span_end) - 1,
		.by_nagle = record->flags & FLAG_NAGLE,
	};

	if (connection->socket->is_client) {
		const struct arrival *arrival =
			arrivals_find(&connection->socket->arrivals, token.offset);

		send_transmitted(connection, exchange, arrival ? arrival->time_ns : UNKNOWN,
				 UNKNOWN);
	} else if (offset_before(token.offset, record->sent_offset)) {
		send_transmitted(connection, exchange, connection->now_ns, token.rtt_ns);
	} else if (connection->held_count == MAX_HELD_TOKENS) {
		send_transmitted(connection, exchange, UNKNOWN, token.rtt_ns);
	} else {
		struct held_token *held = memcpy(xzalloc(sizeof(token)), &token, sizeof(token));

		LL_PREPEND(connection->held, held);
		connection->held_count++;
	}
}

/* Records from two CPUs can be out of order, but an exchange's events must not go back in time. */
static void advance(struct connection *connection, int64_t time_ns)
{
	connection->now_ns = MAX(connection->now_ns, time_ns);
}

int connection_feed(struct connection *connection, const struct socket_record *record,
		    const char *data)
{
	bool is_request = (record->kind == RECORD_WRITE) == connection->socket->is_client;

	advance(connection, (int64_t)record->time_ns);
	connection->record = record;
	connection->data = data;

	int error = connection->version->feed(connection, is_request, data, record->length);

	connection->record = NULL;
	return error;
}

void connection_transmitted(struct connection *connection, const struct socket_record *record)
{
	struct event event = { EVENT_TRANSMITTED, MAX(connection->now_ns, (int64_t)record->time_ns),
			       .transmitted.sent_ns = (int64_t)record->sent_ns };

	for (struct held_token **slot = &connection->held, *token; (token = *slot);) {
		if (token->offset - record->offset >= record->length) {
			slot = &token->next;
			continue;
		}
		event.exchange = token->exchange;
		event.transmitted.rtt_ns = token->rtt_ns;
		event.transmitted.by_nagle = token->by_nagle;
		connection_send(connection, event);
		*slot = token->next;
		connection->held_count--;
		free(token);
	}
}

/* At a client this ends nothing, as it may not have read what the server sent before closing. */
void connection_peer_left(struct connection *connection)
{
	if (!connection->socket->is_client)
		connection->version->client_left(connection, connection->socket->left_ns);
}

void connection_shut(struct connection *connection, int64_t time_ns)
{
	advance(connection, time_ns);
	if (connection->socket->is_client && !known(connection->socket->left_ns))
		connection->version->client_left(connection, time_ns);
	connection->version->shut(connection);
}

void connection_close(struct connection *connection, enum ending ending, int64_t time_ns)
{
	struct held_token *token, *next;

	advance(connection, time_ns);
	LL_FOREACH_SAFE (connection->held, token, next) {
		send_transmitted(connection, token->exchange, UNKNOWN, token->rtt_ns);
		free(token);
	}
	connection->version->close(connection, ending);
}

void connection_free(struct connection *connection)
{
	if (!connection)
		return;
	connection->is_silent = true;
	connection_close(connection, ENDING_LOST, UNKNOWN);
}
