/* One side of an HTTP connection, of any version: what all of its exchanges share. */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"
#include "wire/arrivals.h"
#include "wire/budget.h"
#include "wire/api/repeats.h"

/* First tokens that TCP may hold at once. The transmission of any more is not dated. */
#define MAX_HELD_TOKENS 1024

/* What HTTP needs of the socket under it. It must outlast the connection. */
struct http_socket {
	struct event_sink sink;
	int64_t *last_exchange;	 /* numbers the exchanges of all connections */
	struct repeats *repeats; /* of all connections too */
	struct share share;
	char peer[64];
	bool tcp, is_client;
	int64_t port; /* the server's, or 0 */
	struct arrivals arrivals;
	int64_t left_ns; /* when the peer left, or UNKNOWN */
};

/* A version of HTTP begins its own struct with this. */
struct connection {
	const struct http_version *version;
	struct http_socket *socket;
	struct held_token *held;
	size_t held_count, triton_requests;
	bool is_silent;

	/* What is being fed. span_end is the end of the bytes that caused the next event. */
	const struct socket_record *record;
	const char *data, *span_end;
	int64_t now_ns;
};

struct http_version {
	int (*feed)(struct connection *connection, bool is_request, const char *data, size_t size);
	/* These are for every open exchange. The last also frees the connection. */
	void (*client_left)(struct connection *connection, int64_t left_ns);
	void (*shut)(struct connection *connection);
	void (*close)(struct connection *connection, enum ending ending);
};

/* When a byte of a request reached the server's kernel, if that was seen, and when a call had it.
 */
struct byte_times {
	struct arrival arrival;
	int64_t call_ns;
};

static inline int64_t earliest_time_ns(struct byte_times byte_times)
{
	return known(byte_times.arrival.time_ns) ? byte_times.arrival.time_ns : byte_times.call_ns;
}

/*
 * Takes a RECORD_READ or RECORD_WRITE. After an error, the connection cannot be followed:
 * -EINVAL for bytes that are not of its version, or -E2BIG past a limit.
 */
int connection_feed(struct connection *connection, const struct socket_record *record,
		    const char *data);
void connection_transmitted(struct connection *connection, const struct socket_record *record);
/* Call after setting left_ns. */
void connection_peer_left(struct connection *connection);
/* This side has been closed, which ends any reply. */
void connection_shut(struct connection *connection, int64_t time_ns);
/* Ends the open exchanges in that way, and frees it. */
void connection_close(struct connection *connection, enum ending ending, int64_t time_ns);
/* Leaves them open. */
void connection_free(struct connection *connection);

/* The rest is for the versions and their exchanges. An event with no time is dated now. */
void connection_send(struct connection *connection, struct event event);
/* The byte is among those being fed. */
struct byte_times connection_byte_times(const struct connection *connection, const char *byte);
/* Follows a first token, which ends at span_end, onto the network. */
void connection_follow_token(struct connection *connection, int64_t exchange);
