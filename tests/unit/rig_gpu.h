/* Events of the CUPTI agent made by hand, on the rig. Times are in ms. */
#pragma once

#include "capture/gpu_work.h"
#include "tests/unit/rig_events.h"

#define END_MS 9000

/* The kernels that a test can run, one for each enum kernel_stage. */
enum { PLAIN = 1, PRODUCT, SAMPLER, BATCH, TAIL, IN_NO_RULE };

/* A test changes these to shape the work that it runs next. */
extern struct mock_agent {
	int pid;
	uint32_t correlation, thread, device, stream, amount;
	double late_ms; /* how long after the work's end its record comes */
	bool unseen_launch, no_record;
} agent;

/* Starts the rig, with one process that is traced from the start. */
void start_with_gpu(int64_t scheduling);
/* Starts to trace a process at that time. Later work is that process's. */
void start_agent(int pid, double ms);
void finish_with_gpu(void);

void agent_event(double ms, struct event event);
void agent_state(double ms, enum gpu_state state);
void agent_work(double ms, struct gpu_work work);

/* Launches and runs one kernel, or with a name of 0 a copy to the host. */
void gpu_run(double launch_ms, int name, double from_ms, double until_ms);
/* Launches and runs a graph that is traced whole. */
void gpu_graph(double launch_ms, double from_ms, double until_ms);
/* Adds a record to the last launch. */
void gpu_record(enum work_kind kind, int name, double from_ms, double until_ms);
/* A sampler and its copy to the host, which take half a millisecond together. */
void gpu_sample(double launch_ms, double from_ms);
/* A forward pass between those times, and then sampling. */
void gpu_pass(double launch_ms, double from_ms, double until_ms);
/* The same, but it begins with a kernel that shows the size of the batch. */
void gpu_counted_pass(double launch_ms, double from_ms, double until_ms, uint32_t rows);

void submit_prompt(double ms, const char *id, int64_t tokens);
void last_output(double ms, const char *id);
/* A request that is scheduled as it arrives, and has one token. */
void lone_request(double ms, const char *id, double sampled_ms);
void assert_no_gpu_time(size_t index);
