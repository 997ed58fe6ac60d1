/* One traced server: from its share of the probes' records to the events in its lane. */
#pragma once

#include "cli/lane.h"
#include "probe/follower.h"

struct server {
	struct follower follower;
	struct lane *lane;
	int exit_fd; /* readable once its root has exited; -1 if the kernel gives none */
	bool has_exited;
	struct server *next;

	const struct options *options;
	struct ledger ledger;
	struct tls *tls; /* the first stage for its sockets' records */
	int64_t drained_ns;
	bool told_of_gpu;
};

/* NULL if root has exited. */
struct server *server_new(const struct options *options, int root, uint32_t tag);
/* Makes the probes live on it. tracer may be NULL. preloaded is as for session_start(). */
void server_start(struct server *server, struct tracer *tracer, struct lane *lane, bool preloaded);
/* Before its tracer is freed. */
void server_free(struct server *server);

void server_take(struct server *server, const struct socket_record *record, const char *data);
/* Takes what does not come through the ring. */
void server_poll(struct server *server, int64_t now_ns);
/* All of its records before that time have been taken, but for that many that were lost. */
void server_drained(struct server *server, int64_t time_ns, int64_t lost);
/* Looks at it again if that is due, and says so once its GPU is traced. */
void server_follow(struct server *server, int64_t now_ns);
bool server_is_tracing_gpu(const struct server *server);
/* Prints the "ttft: tracing" line. program names a command that has yet to start, or is NULL. */
void server_announce(struct server *server, const char *program);
