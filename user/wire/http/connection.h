/*
 * One end of an HTTP connection: the part that HTTP/1 and HTTP/2 have in common. It dates the bytes
 * that are fed to it, and follows each reply's first token until TCP sends it.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"
#include "wire/api/grpc_methods.h"
#include "wire/arrivals.h"
#include "wire/budget.h"
#include "wire/prompt/index.h"

/* How many unsent first tokens a connection follows. Any more get no time of transmission. */
#define MAX_HELD_TOKENS 1024

/* What HTTP needs to know of the socket under it. This must outlast the connection. */
struct http_socket {
	struct event_sink sink;
	int64_t *last_exchange;	      /* a counter that numbers the exchanges of all connections */
	struct prompt_index *prompts; /* shared by all connections */
	grpc_method_list *grpc_methods;
	struct share share;
	char peer[64];
	bool tcp, is_client;
	int64_t port; /* the server's port, or 0 */
	struct arrivals arrivals;
	int64_t left_ns; /* when the peer left, or UNKNOWN */
};

/* Each version of HTTP has this as the first member of its own struct. */
struct connection {
	const struct http_version *version;
	struct http_socket *socket;
	struct held_token *held;      /* first tokens that TCP has not sent yet */
	struct grpc_call *grpc_calls; /* open generations, by id; not Triton's */
	size_t held_count, triton_requests;
	bool is_silent; /* it is being freed, and sends no events */

	/* The call being fed. span_end is the end of the bytes that cause the next event. */
	const struct socket_record *record;
	const char *data, *span_end;
	int64_t now_ns;
};

struct http_version {
	int (*feed)(struct connection *connection, bool is_request, const char *data, size_t size);
	/* These three apply to every open exchange. close also frees the connection. */
	void (*client_left)(struct connection *connection, int64_t left_ns);
	void (*shut)(struct connection *connection);
	void (*close)(struct connection *connection, enum ending ending);
};

/* The two times of a request's byte: its segment's arrival, and the call that read it. */
struct byte_times {
	struct arrival arrival; /* its time is UNKNOWN if the segment was not seen */
	int64_t call_ns;
};

static inline int64_t earliest_time_ns(struct byte_times byte_times)
{
	return known(byte_times.arrival.time_ns) ? byte_times.arrival.time_ns : byte_times.call_ns;
}

/*
 * Takes a RECORD_READ or RECORD_WRITE. Returns -EINVAL for bytes that are not this version of HTTP,
 * or -E2BIG past a limit. After an error the connection must be closed.
 */
int connection_feed(struct connection *connection, const struct socket_record *record,
		    const char *data);
void connection_transmitted(struct connection *connection, const struct socket_record *record);
/* The peer closed or reset the connection. Set the socket's left_ns first. */
void connection_peer_left(struct connection *connection);
/* The traced process closed its side, which ends any reply. */
void connection_shut(struct connection *connection, int64_t time_ns);
/* Ends the open exchanges with that ending, and frees the connection. */
void connection_close(struct connection *connection, enum ending ending, int64_t time_ns);
/* Frees the connection without sending events, so open exchanges stay unfinished. */
void connection_free(struct connection *connection);

/* The rest is for use within http/. An event that has no time is dated now_ns. */
void connection_send(struct connection *connection, struct event event);
/* byte must point into the data that is being fed. */
struct byte_times connection_byte_times(const struct connection *connection, const char *byte);
/* Sends EVENT_TRANSMITTED for the first token, which ends at span_end, once TCP has sent it. */
void connection_follow_token(struct connection *connection, int64_t exchange);
