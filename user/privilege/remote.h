/* The parser's connection to the privileged helper. If the helper has gone, the parser exits. */
#pragma once

#include "privilege/messages.h"
#include "probe/attach/follower.h"

/* The latest status of one server, and where its events go. */
struct remote_server {
	struct server_status status;
	struct follower_sinks sinks;
};

/* The owner sets the socket, and fills a slot of servers for each server that it adds. */
struct remote {
	int socket;
	struct remote_server *servers[MAX_SERVERS];
};

/*
 * Sends the query, delivers the reply's events and statuses, and returns its result. The reply's
 * data is appended to data.
 */
int64_t remote_ask(struct remote *remote, const struct query *query, struct buffer *data);
/* The same, for a query that takes only a slot and a number, and has no data in its reply. */
int64_t remote_command(struct remote *remote, enum query_kind kind, size_t slot, int64_t number);
/* From now on, the helper creates and deletes the captures whose names ttft generates. */
void remote_delegate_files(struct remote *remote);
