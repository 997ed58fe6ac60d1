/*
 * Finds the server to trace. A server is identified by its root, the pid at the top of its process
 * tree.
 */
#pragma once

#include "base/buffer.h"

struct discovery_failure {
	char cause[576];
	const char *hint;
};

/*
 * Returns the root of the server that contains pid. If pid is 0, finds the server that listens on
 * port; if both are 0, the only server running. On failure, fills in failure and returns -ESRCH.
 */
int discover_quietly(int pid, int port, struct discovery_failure *failure);
/* The same, but a failure is logged. */
int discover_server(int pid, int port);
/*
 * Appends the root of pid's server to roots, a buffer of int, unless a root there is the same or is
 * above it. Any root below the new one is dropped. Returns 0, or a logged error.
 */
int discover_another(int pid, struct buffer *roots);
/*
 * Appends an int for the root of each server of a known engine, and then of each known router. No
 * engine's root is inside another engine's tree. traced lists the pids that are or were part of a
 * traced server, so that a process that adopts one of them is not mistaken for a new server.
 */
void discover_all(const struct buffer *traced, struct buffer *roots);
/*
 * The same, followed by each general proxy that is not traced and has a traced server behind it
 * (proxies.h). targets has a pointer to the struct target of each traced server.
 */
void discover_all_with_proxies(const struct buffer *traced, const struct buffer *targets,
			       struct buffer *roots);
