/*
 * Reads a trace in Mooncake's format. Each line is a request:
 *
 *     {"timestamp": 3052, "input_length": 1100, "output_length": 40, "hash_ids": [0, 7, 8]}
 *
 * timestamp is in milliseconds. Each hash id names a block of 512 tokens of the prompt, and the
 * last block may be partial. Two prompts share a prefix for as long as their ids are the same.
 */
#pragma once

#include "client/replay/workload.h"

/*
 * name is what messages call the file. Returns a logged error, or else the workload has at least
 * one request. The caller frees workload->requests.
 */
int mooncake_read(const char *path, const char *name, struct replay_workload *workload);
