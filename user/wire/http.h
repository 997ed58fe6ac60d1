/* One side of an HTTP/1 connection: from its bytes to the events of its exchanges. */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"
#include "wire/arrivals.h"
#include "wire/repeats.h"

/* Requests that one connection may have open at once. */
#define MAX_PIPELINED 64

/* What HTTP needs of the socket under it. It must outlast the struct http. */
struct http_socket {
	struct event_sink sink;
	int64_t *last_exchange;	 /* numbers the exchanges of all connections */
	struct repeats *repeats; /* of all connections too */
	char peer[64];
	bool tcp, is_client;
	int64_t port; /* the server's, or 0 */
	struct arrivals arrivals;
	int64_t left_ns; /* when the peer left, or UNKNOWN */
};

struct http;

/* True if the bytes could be the start of a request. */
bool http_starts_request(const char *data, size_t size);

/* Made at the start of a request. The other way, bytes are passed over until a reply starts. */
struct http *http_new(struct http_socket *socket);
/* Ends the open exchanges in that way. */
void http_close(struct http *http, enum ending ending, int64_t time_ns);
/* Leaves them open. */
void http_free(struct http *http);

/*
 * Takes a RECORD_READ or RECORD_WRITE. After an error, the connection cannot be followed:
 * -EINVAL for bytes that are not HTTP/1, or -E2BIG past a limit.
 */
int http_feed(struct http *http, const struct socket_record *record, const char *data);
void http_transmitted(struct http *http, const struct socket_record *record);
/* Call after setting left_ns. */
void http_peer_left(struct http *http);
/* This side has been closed, which ends any reply. */
void http_shut(struct http *http, int64_t time_ns);
