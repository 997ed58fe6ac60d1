/* Pairs a client's requests with its servers' and writes the result, for 'ttft compare'. */
#pragma once

#include "session/options.h"

/*
 * The first of options->inputs is the client's capture, or a load tool's result file. The rest are
 * the servers' captures. Returns 0 or a logged error.
 */
int compare_sides(const struct options *options);
