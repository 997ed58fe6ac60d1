/* The live pipeline: probes, sockets, merger, capture, timeline and results. Errors are logged. */
#pragma once

#include "cli/options.h"

struct session;

/* Makes the probes live on root and its descendants, and then opens the outputs. */
int session_start(const struct options *options, int root, struct session **session);
/* Prints the "ttft: tracing" line. program names a command that has yet to start, or is NULL. */
void session_announce(const struct session *session, const char *program);
/* Traces until wake_fd is readable, which gives true, or a limit, a failure or root's exit. */
bool session_trace(struct session *session, int wake_fd);
/* Unloads the probes, finishes the outputs and frees it. Returns the first error. */
int session_stop(struct session *session);

/* Blocks the signals that stop a trace, and returns a signalfd for them. */
int stop_signals_fd(void);
