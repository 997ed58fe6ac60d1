/* Finds the server to trace. */
#pragma once

#include "base/buffer.h"

struct discovery_failure {
	char cause[576];
	const char *hint;
};

/* Gives the root of the server that has that process, else that port, else of the only one. */
int discover_quietly(int pid, int port, struct discovery_failure *failure);
/* The same, but a failure is logged. */
int discover_server(int pid, int port);
/*
 * Appends an int for the root of each server of a known engine. None is within another. traced
 * holds the pids that are or were part of a traced server: whoever adopts one of those is no new
 * server.
 */
void discover_all(const struct buffer *traced, struct buffer *roots);
