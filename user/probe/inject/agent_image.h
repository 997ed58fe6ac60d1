/*
 * The GPU agent's library, which is embedded in ttft, and the two ways to get it into a server:
 * CUDA loads it at start-up, or ttft injects it with ptrace.
 */
#pragma once

#include "capture/event.h"

/* False if ttft was built without CUPTI's headers. */
bool agent_is_built(void);

/* Makes CUDA load the agent in every program that this process starts. False on failure. */
bool agent_preload(void);

/* Forks a child that injects the agent into a running process. Returns the child's pid, or -1. */
int agent_inject(int pid);
/*
 * Returns false while the child runs. Afterwards *refusal is the reason for a failure, or
 * WARNING_CODES if the process is loading the agent.
 */
bool agent_injection_is_over(int child, enum warning *refusal);
