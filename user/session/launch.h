/* Starts a command as a child process and traces it, for 'ttft run'. */
#pragma once

#include "session/options.h"

/*
 * The command is options->arguments. It starts once the probes are attached, and this function
 * waits for it even if the trace ends first. Returns the exit code for ttft.
 */
int launch_and_trace(const struct options *options);
