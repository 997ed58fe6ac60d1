/*
 * Manages the GPU agents in one server's processes. Failures become warning events, and never stop
 * the trace.
 */
#pragma once

#include "probe/discover/target.h"
#include "probe/inject/gpu_options.h"

struct agents_options {
	bool preloaded; /* CUDA loads the agents, so none is injected */
	/* The agents start before the server listens, so a launch must not start the window. */
	bool start_early;
	struct gpu_options gpu;
	struct event_sink sink;
};

struct agents;

struct agents *agents_new(const struct agents_options *options);
void agents_free(struct agents *agents);

/* Starts an agent in each process that runs the model and has none yet. */
void agents_follow(struct agents *agents, const struct target *target);
/*
 * Sends the agents' events, and stops the agents when the window is over. The window starts at
 * first_request_ns, or at the first launch if that is 0.
 */
void agents_poll(struct agents *agents, int64_t first_request_ns);
/* Call it when the server should be using CUDA. Warns if no agent has been started. */
void agents_expect_some(struct agents *agents);
void agents_stop(struct agents *agents);

struct agent_counts {
	size_t starting, tracing, failed;
	bool window_is_over, is_light;
	int64_t window_ns; /* or 0, if the agents stay on */
	char device[128];  /* the GPU of the first agent that is tracing */
};

struct agent_counts agents_count(const struct agents *agents);
/* Whether the process would get an agent once it has loaded CUDA. */
bool agents_may_serve(const struct target *target, const struct target_process *process);
