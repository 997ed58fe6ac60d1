/* Chooses the processes that get a GPU agent, and follows each agent from loading to stopping. */
#include "probe/inject/agents.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "cupti/records.h"
#include "probe/inject/agent.h"
#include "probe/inject/agent_image.h"
#include "probe/procfs.h"

#define MAX_AGENTS 256
#define LOAD_WAIT_NS (5 * NS_PER_S)
#define DEFAULT_WINDOW_NS (30 * NS_PER_S)
/* The library that holds PyTorch's profiler, Kineto. */
#define PYTORCH_LIBRARY "/libtorch_cpu.so"

struct entry {
	int pid;
	int64_t rank;
	int injector;	/* the child that injects the agent, while it runs */
	int64_t due_ns; /* deadline for the agent's shared memory to appear */
	struct agent *agent;
	enum gpu_state state;
	bool failed;
};

struct agents {
	struct agents_options options;
	bool stopping, has_scanned, has_traced, was_refused, warned_of_no_agent, warned_of_pytorch;
	/* No agent has had to trace every kernel, although it was asked for the light mode. */
	bool is_light;
	size_t count;
	struct entry entries[MAX_AGENTS];
};

static void send_warning(const struct agents *agents, enum warning warning)
{
	event_send(&agents->options.sink,
		   &(struct event){ EVENT_WARNING, clock_now_ns(), .warning = { warning } });
}

struct agents *agents_new(const struct agents_options *options)
{
	struct agents *agents = xzalloc(sizeof(*agents));

	agents->options = *options;
	agents->is_light = options->gpu.mode == AGENT_MODE_LIGHT;
	agents->stopping = agents->was_refused = !agent_is_built();
	if (agents->was_refused)
		send_warning(agents, WARNING_GPU_NOT_BUILT);
	return agents;
}

static void end_injector(struct entry *entry)
{
	if (entry->injector > 0 && !kill(entry->injector, SIGKILL))
		waitpid(entry->injector, NULL, 0);
	entry->injector = 0;
}

void agents_free(struct agents *agents)
{
	for (size_t i = 0; agents && i < agents->count; i++) {
		end_injector(&agents->entries[i]);
		agent_close(agents->entries[i].agent);
	}
	free(agents);
}

static void fail(const struct agents *agents, struct entry *entry, enum warning why)
{
	entry->failed = true;
	send_warning(agents, why);
}

/* Returns false if the process has no agent yet. */
static bool try_to_open(const struct agents *agents, struct entry *entry)
{
	int error = agent_open(entry->pid, entry->rank, &agents->options.gpu, agents->options.sink,
			       &entry->agent);

	if (error && error != -ENOENT)
		fail(agents, entry, error == -EBUSY ? WARNING_GPU_IN_USE : WARNING_GPU_NOT_LOADED);
	return error != -ENOENT;
}

/*
 * CUPTI takes one subscriber. If PyTorch's profiler is refused at its first use, it never asks
 * again. This is logged directly, because a warning event would be printed after the agent started.
 */
static void warn_of_pytorch(struct agents *agents, int pid)
{
	if (agents->warned_of_pytorch || !procfs_has_mapped(pid, PYTORCH_LIBRARY))
		return;
	agents->warned_of_pytorch = true;
	log_line(
		"do not start PyTorch's profiler in the server while the GPU is traced: it may then "
		"record no GPU work until the server restarts%s",
		agents->is_light ? "; after the light mode, it may miss the kernels inside CUDA "
				   "graphs, unless CUPTI was finalized" :
				   "");
}

static void add(struct agents *agents, const struct target_process *process)
{
	struct entry *entry = &agents->entries[agents->count++];
	int64_t now_ns = clock_now_ns();

	*entry = (struct entry){ process->pid, process->rank, .due_ns = now_ns + LOAD_WAIT_NS };
	event_send(&agents->options.sink,
		   &(struct event){ EVENT_GPU_STATE, now_ns, .pid = entry->pid,
				    .gpu_state = { GPU_BLIND, now_ns, entry->rank, UNKNOWN } });
	warn_of_pytorch(agents, entry->pid);
	if (!try_to_open(agents, entry) && !agents->options.preloaded)
		entry->injector = agent_inject(entry->pid);
}

/*
 * A known engine runs its model in the back ends at the bottom of its process tree. In an unknown
 * server, any process may run the model.
 */
bool agents_may_serve(const struct target *target, const struct target_process *process)
{
	if (engine_has_probed_peer(target->engine))
		return process->kind == PROCESS_BACK_END;
	return !target->engine ||
	       ((process->kind == PROCESS_LAUNCHER || process->kind == PROCESS_BACK_END) &&
		!process->has_back_end);
}

static bool has_entry(const struct agents *agents, int pid)
{
	for (size_t i = 0; i < agents->count; i++)
		if (agents->entries[i].pid == pid)
			return true;
	return false;
}

void agents_follow(struct agents *agents, const struct target *target)
{
	const char *needed_mapping = agents->options.preloaded ? AGENT_MEMORY_NAME : "/libcuda.so";

	agents->has_scanned = true;
	for (size_t i = 0; i < target_process_count(target) && !agents->stopping; i++) {
		const struct target_process *process = target_process_at(target, i);

		if (agents->count == MAX_AGENTS || !agents_may_serve(target, process) ||
		    has_entry(agents, process->pid))
			continue;
		if (procfs_has_mapped(process->pid, needed_mapping)) {
			add(agents, process);
		} else if (!agents->was_refused && procfs_is_hidden(process->pid)) {
			agents->was_refused = true;
			send_warning(agents, WARNING_GPU_PTRACE);
		}
	}
}

static void await_agent(const struct agents *agents, struct entry *entry)
{
	enum warning refusal;

	if (entry->injector > 0) {
		if (!agent_injection_is_over(entry->injector, &refusal))
			return;
		entry->injector = 0;
		entry->due_ns = clock_now_ns() + LOAD_WAIT_NS;
		if (refusal != WARNING_CODES) {
			fail(agents, entry, refusal);
			return;
		}
	}
	if (!try_to_open(agents, entry) && clock_now_ns() >= entry->due_ns)
		fail(agents, entry, WARNING_GPU_NOT_LOADED);
}

/* 0 if the agents stay on. */
static int64_t window_ns(const struct agents *agents)
{
	return agents->options.gpu.window_ns ?: agents->is_light ? 0 : DEFAULT_WINDOW_NS;
}

void agents_poll(struct agents *agents, int64_t first_request_ns)
{
	int64_t start_ns = INT64_MAX;

	for (struct entry *entry = agents->entries; entry < agents->entries + agents->count;
	     entry++) {
		if (!entry->agent && !entry->failed && !agents->stopping)
			await_agent(agents, entry);
		if (!entry->agent)
			continue;
		entry->state = agent_poll(entry->agent);
		entry->failed = entry->state == GPU_BLIND && agent_is_over(entry->agent);
		agents->has_traced |= entry->state >= GPU_TRACING;
		agents->is_light &= entry->state != GPU_TRACING || agent_is_light(entry->agent);
		if (known(agent_first_work_ns(entry->agent)) && !agents->options.start_early)
			start_ns = MIN(start_ns, agent_first_work_ns(entry->agent));
	}
	if (first_request_ns && clock_now_ns() - first_request_ns > LOAD_WAIT_NS)
		agents_expect_some(agents);
	start_ns = first_request_ns ?: start_ns;
	if (!agents->stopping && window_ns(agents) &&
	    clock_now_ns() - start_ns >= window_ns(agents)) {
		if (agents_count(agents).tracing)
			send_warning(agents, WARNING_GPU_WINDOW_OVER);
		agents_stop(agents);
	}
}

void agents_expect_some(struct agents *agents)
{
	struct agent_counts census = agents_count(agents);

	if (agents->has_traced || census.starting || census.failed)
		return;
	agents->warned_of_no_agent = true;
	send_warning(agents, !agents->has_scanned      ? WARNING_GPU_NEVER_SERVED :
			     agents->options.preloaded ? WARNING_GPU_NO_AGENT :
							 WARNING_GPU_NO_CUDA);
}

void agents_stop(struct agents *agents)
{
	if (agents->stopping)
		return;
	agents_expect_some(agents);
	agents->stopping = true;
	for (struct entry *entry = agents->entries; entry < agents->entries + agents->count;
	     entry++) {
		end_injector(entry);
		if (entry->agent)
			agent_stop(entry->agent);
	}
}

struct agent_counts agents_count(const struct agents *agents)
{
	struct agent_counts census = { .failed = agents->was_refused + agents->warned_of_no_agent,
				       .window_is_over = agents->stopping,
				       .is_light = agents->is_light,
				       .window_ns = window_ns(agents) };

	for (const struct entry *entry = agents->entries; entry < agents->entries + agents->count;
	     entry++) {
		census.failed += entry->failed;
		census.starting += entry->state == GPU_BLIND && !entry->failed;
		if (entry->state == GPU_TRACING && !census.tracing++)
			snprintf(census.device, sizeof(census.device), "%s",
				 agent_device(entry->agent));
	}
	return census;
}
