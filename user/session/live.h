/*
 * A live trace has two processes. This one loads the probes and stays as their warden. Its child,
 * the parser, gives up all privilege, and runs the session.
 */
#pragma once

#include "session/options.h"

/* A command that ttft has forked, and that waits for the probes. */
struct launch {
	const char *program;
	int gate;	/* a byte written here lets it start */
	bool preloaded; /* CUDA will load the GPU agent there */
};

/*
 * Traces root and its descendants, or with --all every server, and gives an enum exit_code.
 * What can be read from signals is passed on to a launched root. Without one, it ends the trace.
 */
int live_trace(const struct options *options, int root, const struct launch *launch, int signals);
