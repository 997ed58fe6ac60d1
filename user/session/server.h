/* One traced server: from its share of the probes' records to the events in its lane. */
#pragma once

#include "session/pipeline.h"
#include "privilege/remote.h"

struct server {
	struct remote_server news;
	struct pipeline *pipeline;
	struct server *next;

	const struct options *options;
	struct remote *remote;
	size_t slot;
	struct lru_map remembered;
	struct callers callers;
	struct sockets *sockets;
	struct requesters requesters;
	int64_t drained_ns;
	bool is_announced, told_of_gpu;
	bool owes_port; /* it was announced with several, and no request has shown which is its own
			 */
};

/* -ESRCH if root has exited, -EEXIST if it is traced, and -ENOSPC if too many are. */
int server_add(const struct options *options, struct remote *remote, int root,
	       struct server **server);
/* Makes the probes live on it. */
void server_start(struct server *server, struct pipeline *pipeline, const char *probes);
void server_free(struct server *server);

void server_take(struct server *server, const struct socket_record *record, const char *data);
/* All of its records before that time have been taken, but for that many that were lost. */
void server_drained(struct server *server, int64_t time_ns, int64_t lost);
/* Looks at it again if that is due, and says when its port or its GPU becomes known. */
void server_follow(struct server *server, int64_t now_ns);
/* Prints the "ttft: tracing" line. program names a command that has yet to start, or is NULL. */
void server_announce(struct server *server, const char *program);
