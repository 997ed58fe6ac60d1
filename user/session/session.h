/* The parser's side of a live trace: from the probes' ring, by way of each server, to the pipeline.
 */
#pragma once

#include "probe/attach/tracer.h"
#include "session/live.h"

struct session_start {
	const struct options *options;
	int root; /* 0 with --all */
	const struct launch *launch;
	struct tracer *tracer; /* this process's copy, which it frees; NULL with --probes none */
	int socket;	       /* to the warden */
	int stop_fd;
};

/*
 * Opens the outputs and gives up its privilege. Then it traces until stop_fd is readable, or a
 * limit, a failure or, without --all, root's exit. Gives an enum exit_code. Errors are logged.
 */
int session_run(const struct session_start *start);
