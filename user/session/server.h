/*
 * One traced server, in the parser. Turns the server's BPF records into events for its pipeline,
 * and asks the privileged helper to keep the probes on its processes.
 */
#pragma once

#include "privilege/remote.h"
#include "session/pipeline.h"

struct server {
	struct remote_server reported; /* the privileged helper keeps this up to date */
	struct pipeline *pipeline;
	struct server *next;

	const struct options *options;
	struct remote *remote;
	size_t slot;
	struct lru_map engine_state; /* what the engine's decoder keeps between messages */
	struct callers callers;
	uint32_t dropped_probes; /* as the privileged helper was last told */
	struct sockets *sockets;
	struct requesters requesters;
	int64_t drained_ns;
	bool is_chosen; /* the user chose it, so the trace goes on while it runs */
	bool is_announced, logged_gpu;
	/* The server listens on several ports, and no request has yet shown which serves HTTP. */
	bool port_is_pending;
};

/*
 * Fails with -ESRCH if root has exited, -EEXIST if root is already traced, and -ENOSPC if too many
 * servers are.
 */
int server_add(const struct options *options, struct remote *remote, int root,
	       struct server **server);
/* Starts tracing the server. probes names the kind of probes, for the capture. */
void server_start(struct server *server, struct pipeline *pipeline, const char *probes);
void server_free(struct server *server);

void server_take(struct server *server, const struct socket_record *record, const char *data);
/* Tells the server that every record before time_ns was delivered or counted in lost. */
void server_drained(struct server *server, int64_t time_ns, int64_t lost);
/*
 * Has the privileged helper rescan the server if that is due. Logs the server's port and GPU once
 * they are known.
 */
void server_follow(struct server *server, int64_t now_ns);
/* Prints the "ttft: tracing" line. program names a command that has yet to start, or is NULL. */
void server_announce(struct server *server, const char *program);
/* Tells its pipeline how many requests lie unread in their sockets. */
void server_count_unread(struct server *server, int64_t until_ns);
