/*
 * The protocol between the two processes of a live trace.
 *
 * The privileged helper keeps root's rights. It owns the BPF programs, and reads /proc and the
 * servers' files. The parser gives up all privilege (confine.h), because it parses untrusted bytes
 * from the network. It reads the BPF ring itself, and asks the helper for everything else.
 *
 * The two talk over a unix stream socket, and only the parser starts an exchange. It sends one
 * struct query and waits. The helper sends one struct reply, followed by any number of parts: the
 * answer's data, log lines, the events that the helper has produced, and each server's status. The
 * parser sends QUERY_POLL in every tick, so events keep flowing.
 *
 * The parser may have been compromised, so the helper checks every query against struct
 * helper_options and ends the trace if a query is not allowed. The parser trusts replies. It is a
 * fork of the helper, so a reply may hold pointers to constant tables.
 */
#pragma once

#include <limits.h>

#include "probe/inject/agents.h"

/* How many of the processes that took requests in one tick are reported. */
#define MAX_REQUESTERS 8

enum query_kind {
	QUERY_POLL,    /* collects the events that do not come through the ring */
	QUERY_LOSSES,  /* data: a struct losses */
	QUERY_DROPPED, /* data: a struct socket_name for each socket that lost records */
	QUERY_MUTE,    /* number: the socket */
	QUERY_SEARCH,  /* data: an int for the root pid of each server found */
	QUERY_ADD,     /* number: a root pid. Returns the server's slot. */
	QUERY_CREATE,  /* creates the capture at path, and sends its descriptor */
	QUERY_DELETE,
	QUERY_UNLOAD,

	/* The following queries concern the server in query.slot. */
	QUERY_START,	   /* number: the time for the server's first events */
	QUERY_FOLLOW,	   /* number: the current time. Rescans the server if that is due. */
	QUERY_SCAN,	   /* rescans it at once */
	QUERY_DROP_PROBES, /* number: a bit for each of the engine's uprobes that is needless */
	QUERY_PROBE_TLS,   /* number: a pid. Returns what ciphers_probe() returns. */
	QUERY_FORGET_TLS,
	QUERY_EXPECT_AGENTS,
	QUERY_STOP_AGENTS,
	QUERY_REMOVE,
	QUERY_KINDS
};

/* The processes that have taken requests since the last QUERY_FOLLOW. */
struct requesters {
	int64_t first_ns; /* when the server took its first request, or 0 */
	int pids[MAX_REQUESTERS];
};

struct query {
	uint32_t kind, slot;
	int64_t number;
	union {
		struct requesters requesters; /* for QUERY_FOLLOW */
		char path[PATH_MAX + 1];
	};
};

/* Any descriptor is sent with this header. `bytes` is the size of the parts that follow. */
struct reply {
	int64_t result;
	size_t bytes;
};

enum part_kind {
	PART_LINE,   /* a line for the log */
	PART_DATA,   /* the data that the query asked for */
	PART_EVENT,  /* an encoded event */
	PART_CALLER, /* a struct caller */
	PART_STATUS,
};

/* The header of one part of a reply. The part's bytes follow, with no padding. */
struct part {
	uint16_t kind, slot;
	uint32_t bytes;
};

/* Every reply includes the status of every server. */
struct server_status {
	int root;
	uint32_t tag;
	const struct engine *engine;
	struct port_list ports; /* the ports that may take its requests */
	int64_t scheduling;
	int router;	  /* as in struct target */
	int other_server; /* another server under this root, which QUERY_ADD may add; or 0 */
	bool has_exited;
	bool awaits_agents; /* its GPU agents began to load at QUERY_START */
	struct agent_counts agents;
};
