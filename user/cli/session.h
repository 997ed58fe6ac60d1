/* A live trace: one set of probes, the servers that it is on, and the pipeline. Errors are logged.
 */
#pragma once

#include "cli/pipeline.h"

struct session;

/*
 * Makes the probes live on root and its descendants, or with --all on every server, and opens the
 * outputs. preloaded says that CUDA will load the GPU agent there. Errors are as pipeline_open()'s.
 */
int session_start(const struct options *options, int root, bool preloaded,
		  struct session **session);
/*
 * Prints the "ttft: tracing" line. program names a command that has yet to start. If it is NULL,
 * the GPU agents are given a few seconds to start first.
 */
void session_announce(struct session *session, const char *program);
/*
 * Traces until wake_fd is readable, which gives true, or a limit, a failure or, without --all,
 * root's exit.
 */
bool session_trace(struct session *session, int wake_fd);
/* Unloads the probes, finishes the outputs and frees it. Returns as pipeline_close() does. */
int session_stop(struct session *session);
