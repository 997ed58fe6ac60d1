/* The warden, as the parser sees it. If it has gone, the parser exits. */
#pragma once

#include "privilege/messages.h"
#include "probe/attach/follower.h"

/* Where the news of one server goes. */
struct remote_server {
	struct server_status status;
	struct follower_sinks sinks;
};

/* Its owner sets the socket, and the slot of each server that it adds. */
struct remote {
	int socket;
	struct remote_server *servers[MAX_SERVERS];
};

/* Passes on the news in the reply, and returns its result. What the query gives is put in data. */
int64_t remote_ask(struct remote *remote, const struct query *query, struct buffer *data);
/* For a query that takes no more than a slot and a number, and gives nothing. */
int64_t remote_order(struct remote *remote, enum query_kind kind, size_t slot, int64_t number);
/* From here on, the warden makes and deletes the captures whose names ttft makes up. */
void remote_take_over_files(struct remote *remote);
