/*
 * Starts a live trace, which runs as two processes. The original process loads the probes and stays
 * on as the privileged helper. Its child, the parser, drops all privilege and runs the session
 * (session.h).
 */
#pragma once

#include "session/options.h"

/* A command that ttft has forked, and that waits until the probes are attached. */
struct launch {
	const char *program;
	int pid;
	int gate;	/* a pipe; writing a byte lets the command start */
	bool preloaded; /* CUDA will load the GPU agent into the command */
};

/*
 * Traces each process in roots, a buffer of int, with its descendants; or with --all, every server.
 * Returns an enum exit_code. signals is from stop_signals_fd(). A signal is forwarded to a launched
 * command that is still running, and otherwise ends the trace.
 */
int live_trace(const struct options *options, const struct buffer *roots,
	       const struct launch *launch, int signals);
