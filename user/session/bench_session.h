/* Runs the load of 'ttft bench' into a pipeline, and draws a progress bar. */
#pragma once

#include "client/load.h"
#include "session/options.h"

/* Returns a logged error, which is negative, or else the exit code that the SLOs give. */
int bench_session_run(const struct options *options, const struct plan *plan,
		      const struct endpoint *endpoint, struct prompts *prompts);
