/*
 * What a traced server is made of. Its root may be a shell or a supervisor that starts several
 * servers. The first is then the target's own, along with the processes that are part of none.
 * Each other one is left out, and is listed so that it can become a target too.
 */
#pragma once

#include "probe/discover/container.h"
#include "probe/discover/ports.h"
#include "probe/discover/tree.h"

struct member {
	int pid;
	enum process_kind kind;
	int64_t rank;	   /* data-parallel, or UNKNOWN */
	int front_end;	   /* for which its calls are probed, or 0 */
	bool is_in_server; /* and not just beside it, as its shell or a proxy is */
	bool listens;
	bool has_back_end; /* among its children */
};

/* Set the first two before the first scan, and leave the buffers empty. */
struct target {
	int root;
	uint32_t tag;		     /* what the kernel's records know it by */
	const struct engine *engine; /* NULL for a plain HTTP server */
	char *version;
	int64_t scheduling;
	struct parallel parallel;
	struct port_list request_ports; /* those that may take its requests */
	int64_t clock_offset_ns;
	struct container container;
	struct buffer members; /* struct member: its processes, and its link's peer */
	struct buffer ports;   /* struct port_key: all on which they listen */

	int server;		     /* the top process of its own server, or 0 */
	struct buffer other_servers; /* int: the top process of each other server under root */

	/* Its owner may set these between scans. */
	bool has_served;	   /* so no new server can take the place of its own */
	struct buffer descendants; /* as tree_read() takes them */
};

void target_scan(struct target *target);
bool target_has(const struct target *target, int pid);
/* Until the next scan, shows the port that the user named, if it is this server's. 0 is none. */
void target_show_port(struct target *target, int port);
void target_free(struct target *target);
/* The file that a launcher's command line names, or NULL if it names none or that is unreadable. */
struct config *target_read_config(const struct target *target, int launcher, char *const *argv);

/* The pid to show: that of its root, unless it shares that with other servers. */
static inline int target_pid(const struct target *target)
{
	return target->server && target->other_servers.size ? target->server : target->root;
}

/* The port that takes its requests, or UNKNOWN. */
static inline int64_t target_port(const struct target *target)
{
	return target->request_ports.count == 1 ? target->request_ports.ports[0] : UNKNOWN;
}

static inline size_t target_size(const struct target *target)
{
	return target->members.size / sizeof(struct member);
}

static inline const struct member *target_member(const struct target *target, size_t index)
{
	return (const struct member *)target->members.data + index;
}
