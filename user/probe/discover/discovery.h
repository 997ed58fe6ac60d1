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
 * Appends an int for the root of each server of a known engine. No root is inside another's tree.
 * traced lists the pids that are or were part of a traced server, so that a process that adopts one
 * of them is not mistaken for a new server.
 */
void discover_all(const struct buffer *traced, struct buffer *roots);
