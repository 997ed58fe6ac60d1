/* The GPU agent's library, which is embedded in ttft, and the two ways into a server for it. */
#pragma once

#include "capture/event.h"

/* False if ttft was built without CUPTI's headers. */
bool agent_is_built(void);

/* Has CUDA load it in the programs that this process runs. False if that cannot be done. */
bool agent_preload(void);

/* Starts loading it into a running process, in a child of ours. Returns the child, or -1. */
int agent_inject(int pid);
/* False while that child runs. Then *refusal is why it failed, or NOTES if the load is under way.
 */
bool agent_injection_is_over(int child, enum warning *refusal);
