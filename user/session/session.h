/*
 * The main loop of the parser, the unprivileged process of a live trace (see live.h). On each tick
 * it drains the BPF ring buffer, hands each record to its server (server.h), and advances the
 * pipelines (pipeline_set.h) to a little before the present, because events can arrive late. It
 * also adds the servers that start and removes those that exit.
 */
#pragma once

#include "probe/attach/tracer.h"
#include "session/live.h"

struct session_start {
	const struct options *options;
	const struct buffer *roots; /* int: the processes that the user chose; none with --all */
	const struct launch *launch;
	struct tracer *tracer; /* the parser frees its copy; NULL with --probes none */
	int socket;	       /* to the privileged helper */
	int stop_fd;
	struct buffer earlier_pieces; /* from retention_find_earlier() */
};

/*
 * Opens the outputs, drops privilege, and traces. Stops when stop_fd is readable, at a limit, on a
 * failure or, without --all, when every root has exited. Returns an enum exit_code. Errors are
 * logged.
 */
int session_run(const struct session_start *start);
