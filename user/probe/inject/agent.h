/* ttft's end of one agent's shared memory. The server can write all of it, so none is trusted. */
#pragma once

#include "capture/event.h"

struct agent;

/*
 * Asks the agent in that process for a session. Returns 0, -ENOENT if it has no agent, -EBUSY if
 * another ttft has it, or -EINVAL.
 */
int agent_open(int pid, int64_t rank, struct event_sink sink, struct agent **agent);
/* The agent stops by itself if this never comes. */
void agent_close(struct agent *agent);

/* Gives its records and news as events, and keeps its session alive. Returns its state. */
enum gpu_state agent_poll(struct agent *agent);
/* Its last records come with the next few polls. */
void agent_stop(struct agent *agent);

/* Whether its session has ended, and all that it sent has been given. */
bool agent_is_over(const struct agent *agent);
/* When it first saw a launch, or UNKNOWN. */
int64_t agent_first_work_ns(const struct agent *agent);
/* The name of its first device, or "". */
const char *agent_device(const struct agent *agent);
