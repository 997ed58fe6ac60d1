/* The live pipeline: probes, sockets, merger, capture, timeline and results. Errors are logged. */
#pragma once

#include "cli/pipeline.h"

struct session;

/*
 * Makes the probes live on root and its descendants, and then opens the outputs. preloaded says
 * that CUDA will load the GPU agent there.
 */
int session_start(const struct options *options, int root, bool preloaded,
		  struct session **session);
/*
 * Prints the "ttft: tracing" line. program names a command that has yet to start. If it is NULL,
 * the GPU agents are given a few seconds to start first.
 */
void session_announce(struct session *session, const char *program);
/* Traces until wake_fd is readable, which gives true, or a limit, a failure or root's exit. */
bool session_trace(struct session *session, int wake_fd);
/* Unloads the probes, finishes the outputs and frees it. Returns as pipeline_close() does. */
int session_stop(struct session *session);
