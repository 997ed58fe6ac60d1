/* Reads the files of 'ttft bench --replay': captures, or one Mooncake trace. */
#pragma once

#include "client/replay/workload.h"

/*
 * Reorders paths. Returns a logged error, or else the workload has at least one request. The caller
 * frees workload->requests.
 */
int bench_input_read(char **paths, size_t count, struct replay_workload *workload);
