/*
 * What passes between a trace's two processes. The parser asks, and waits for the warden's reply.
 * It reads strangers' bytes, so the warden trusts nothing in a query. Both are one program, so a
 * reply may point into its tables.
 */
#pragma once

#include <limits.h>

#include "probe/inject/agents.h"

/* Of those that took requests in one tick. */
#define MAX_REQUESTERS 8

enum query_kind {
	QUERY_POLL,    /* for what does not come through the ring */
	QUERY_LOSSES,  /* gives a struct losses */
	QUERY_DROPPED, /* gives a struct socket_name for each */
	QUERY_MUTE,    /* number: the socket */
	QUERY_SEARCH,  /* gives an int for each root */
	QUERY_ADD,     /* number: the root. Returns its slot. */
	QUERY_CREATE,  /* gives a descriptor for the capture at path */
	QUERY_DELETE,
	QUERY_UNLOAD,

	/* These are of the server in a slot. */
	QUERY_START,	 /* number: the time to date it by */
	QUERY_FOLLOW,	 /* number: the time */
	QUERY_PROBE_TLS, /* number: the pid. Returns as ciphers_probe() does. */
	QUERY_FORGET_TLS,
	QUERY_EXPECT_AGENTS,
	QUERY_STOP_AGENTS,
	QUERY_REMOVE,
	QUERY_KINDS
};

struct requesters {
	int64_t first_ns; /* of the server's first request, or 0 */
	int pids[MAX_REQUESTERS];
};

struct query {
	uint32_t kind, slot;
	int64_t number;
	union {
		struct requesters requesters; /* of QUERY_FOLLOW */
		char path[PATH_MAX + 1];
	};
};

/* The reply's descriptor comes with this, and its parts follow. */
struct reply {
	int64_t result;
	size_t bytes;
};

enum part_kind {
	PART_LINE,   /* for the log */
	PART_DATA,   /* what the query gives */
	PART_EVENT,  /* encoded */
	PART_CALLER, /* a struct caller */
	PART_STATUS,
};

/* Its bytes follow it, with no padding. */
struct part {
	uint16_t kind, slot;
	uint32_t bytes;
};

/* Every reply brings that of each server. */
struct server_status {
	int root;
	uint32_t tag;
	const struct engine *engine;
	struct port_list ports; /* those that may take its requests */
	int64_t scheduling;
	int other_server; /* one under its root that QUERY_ADD may add now, or 0 */
	bool has_exited;
	bool awaits_agents; /* they were started along with it */
	struct agents_census agents;
};
