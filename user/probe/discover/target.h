/*
 * A target is one traced server: its processes, ports, engine and options, as of the last scan.
 *
 * The target's root may be a shell or a supervisor that starts several servers. The target then
 * consists of the first server, plus the processes that belong to no server. The other servers are
 * listed in other_servers, so that each can become a target of its own. A known router counts
 * as a server.
 */
#pragma once

#include "probe/discover/container.h"
#include "probe/discover/ports.h"
#include "probe/discover/tree.h"

/* One of a target's processes. */
struct target_process {
	int pid;
	enum process_kind kind;
	int64_t rank;	   /* its data-parallel rank, or UNKNOWN */
	int front_end;	   /* if it gets uprobes, the front end that it works for; or 0 */
	bool is_in_server; /* false for a shell or a general proxy beside the server */
	bool listens;
	bool has_back_end; /* one of its children is a back end */
};

/* Before the first scan, set root and tag, and leave the buffers empty. */
struct target {
	int root;
	uint32_t tag;			  /* identifies the server in BPF records */
	const struct engine *engine;	  /* NULL for a plain HTTP server */
	const struct known_router *proxy; /* NULL unless the server is a known router or proxy */
	char *version;
	int64_t scheduling;
	bool reports_times; /* by its options: see struct engine */
	struct parallel parallel;
	struct limits limits;
	struct port_list request_ports; /* the ports that may take its requests */
	int64_t clock_offset_ns;
	struct container container;
	struct buffer processes; /* struct target_process; one may be outside the root's tree */
	struct buffer ports;	 /* struct port_key: every port that they listen on */

	int server;		     /* the top process of the target's server, or 0 */
	int router;		     /* its process that passes requests on to children, or 0 */
	struct buffer other_servers; /* int: the top process of each other server under root */

	/* The owner may set these between scans. */
	bool has_served;	   /* once set, no new server can replace the target's server */
	struct buffer descendants; /* int: pids known to descend from root, for tree_read() */
	struct buffer first_requesters; /* int: pids that took requests before has_served was set */
};

void target_scan(struct target *target);
bool target_has(const struct target *target, int pid);
/*
 * If the server listens on the port that the user named, makes that its request port until the next
 * scan. A port of 0 changes nothing.
 */
void target_show_port(struct target *target, int port);
void target_free(struct target *target);
/* Reads the config file named on a launcher's command line. NULL if none can be read. */
struct config *target_read_config(const struct target *target, int launcher, char *const *argv);

/* The pid to show the user: the root's, unless several servers share the root. */
static inline int target_pid(const struct target *target)
{
	return target->server && target->other_servers.size ? target->server : target->root;
}

/* The port that takes its requests, or UNKNOWN. */
static inline int64_t target_port(const struct target *target)
{
	return target->request_ports.count == 1 ? target->request_ports.ports[0] : UNKNOWN;
}

static inline size_t target_process_count(const struct target *target)
{
	return target->processes.size / sizeof(struct target_process);
}

static inline const struct target_process *target_process_at(const struct target *target,
							     size_t index)
{
	return (const struct target_process *)target->processes.data + index;
}
