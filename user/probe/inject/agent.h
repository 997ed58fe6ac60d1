/*
 * Reads one GPU agent's shared memory, which cupti/records.h explains, and turns its records into
 * events. The server can write to all of that memory, so nothing in it is trusted.
 */
#pragma once

#include "capture/event.h"
#include "probe/inject/gpu_options.h"

struct agent;

/*
 * Asks the agent in the process to start a session. Returns 0, -ENOENT if the process has no agent,
 * -EBUSY if another ttft is using the agent, or -EINVAL.
 */
int agent_open(int pid, int64_t rank, const struct gpu_options *options, struct event_sink sink,
	       struct agent **agent);
/* Ends the session. If ttft dies instead, the agent stops when the heartbeat does. */
void agent_close(struct agent *agent);

/* Sends the agent's records and changes of state as events, and updates the heartbeat. */
enum gpu_state agent_poll(struct agent *agent);
/* Asks the agent to stop. Its last records arrive in the next few polls. */
void agent_stop(struct agent *agent);

/* Whether the session has ended and all of its records have been sent. */
bool agent_is_over(const struct agent *agent);
/* Whether each CUDA graph gets one record. Valid once the agent is tracing. */
bool agent_is_light(const struct agent *agent);
/* When the agent's first launch was read, or UNKNOWN. */
int64_t agent_first_work_ns(const struct agent *agent);
/* The name of the process's first GPU, or "". */
const char *agent_device(const struct agent *agent);
