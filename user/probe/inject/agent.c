/* Maps an agent's shared memory, drains its ring and tracks its state. */
#include "probe/inject/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "capture/gpu_work.h"
#include "probe/inject/graph_watch.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

/* The tail advances this often, so that the agent can reuse slots during a long drain. */
#define RELEASE_SLOTS 1024

struct agent {
	int pid, fd, exit_fd;
	int64_t rank, clock_offset_ns;
	struct event_sink sink;
	struct agent_memory *shared;
	uint32_t session, forks;
	uint64_t tail, dropped;
	enum gpu_state state;
	enum agent_mode mode; /* that was asked for */
	bool is_light, is_over;
	bool has_warned[WARNING_CODES];
	struct graph_watch graphs;
	int64_t now_ns, first_work_ns;
	struct buffer batch, text;
	struct work_base base;
	char device[64];
};

static int map_memory(int fd, struct agent_memory **shared)
{
	int seals = fcntl(fd, F_GET_SEALS);

	/* Until the memfd is sealed, the agent is still setting it up. */
	if (seals < 0 || !(seals & F_SEAL_SHRINK))
		return -ENOENT;
	if (flock(fd, LOCK_EX | LOCK_NB))
		return -EBUSY;
	if (lseek(fd, 0, SEEK_END) != sizeof(**shared))
		return -EINVAL;
	*shared = mmap(NULL, sizeof(**shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return *shared == MAP_FAILED ? -EINVAL : 0;
}

int agent_open(int pid, int64_t rank, const struct gpu_options *options, struct event_sink sink,
	       struct agent **agent)
{
	int their_fd = procfs_find_memfd(pid, AGENT_MEMORY_NAME);
	int fd = their_fd < 0 ? -1 : server_file_open_memfd(pid, their_fd);
	struct agent_memory *shared;
	int error = fd < 0 ? -ENOENT : map_memory(fd, &shared);

	if (error) {
		if (fd >= 0)
			close(fd);
		return error;
	}
	shared->mode = options->mode;
	shared->detach = options->detach;
	*agent = xzalloc(sizeof(**agent));
	**agent = (struct agent){
		.pid = pid,
		.fd = fd,
		.exit_fd = (int)syscall(SYS_pidfd_open, pid, 0),
		.rank = rank,
		.clock_offset_ns = clock_namespace_offset_ns(pid),
		.sink = sink,
		.mode = options->mode,
		.shared = shared,
		.forks = shared->forks,
		.session = ++shared->session,
		.first_work_ns = UNKNOWN,
	};
	agent_wake(shared);
	return 0;
}

void agent_stop(struct agent *agent)
{
	agent->shared->stopped_session = agent->session;
	agent_wake(agent->shared);
}

void agent_close(struct agent *agent)
{
	if (!agent)
		return;
	agent_stop(agent);
	munmap(agent->shared, sizeof(*agent->shared));
	close(agent->fd);
	if (agent->exit_fd >= 0)
		close(agent->exit_fd);
	buffer_free(&agent->batch);
	buffer_free(&agent->text);
	free(agent);
}

static void send_event(const struct agent *agent, struct event event)
{
	event.time_ns = agent->now_ns;
	event.pid = agent->pid;
	event_send(&agent->sink, &event);
}

/* Sends each warning only once. */
static void send_warning(struct agent *agent, enum warning warning)
{
	if (agent->has_warned[warning])
		return;
	agent->has_warned[warning] = true;
	send_event(agent,
		   (struct event){ EVENT_WARNING, .warning = { warning, agent->shared->error } });
}

static void send_batch(struct agent *agent)
{
	if (agent->batch.size)
		send_event(agent,
			   (struct event){ EVENT_GPU_WORK,
					   .gpu_work = { agent->batch.data, agent->batch.size } });
	agent->batch.size = 0;
	agent->base = (struct work_base){};
}

static void send_device(struct agent *agent, uint32_t index, char *text)
{
	const char *bus_id = strsep(&text, " "), *name = text ?: "";

	if (!*agent->device)
		text_copy(agent->device, sizeof(agent->device), name, strlen(name));
	send_event(agent,
		   (struct event){ EVENT_GPU_DEVICE, .gpu_device = { index, bus_id, name } });
}

static void take_text(struct agent *agent, const struct agent_slot *slot)
{
	struct buffer *text = &agent->text;

	if (text->size < AGENT_MAX_TEXT_BYTES)
		buffer_append(text, slot->text.bytes, AGENT_SLOT_TEXT_BYTES);
	if (!memchr(slot->text.bytes, '\0', AGENT_SLOT_TEXT_BYTES))
		return;
	buffer_append_byte(text, '\0');
	send_batch(agent);
	if (slot->text.kind == SLOT_DEVICE)
		send_device(agent, slot->text.id, text->data);
	else
		send_event(agent, (struct event){ EVENT_GPU_NAME,
						  .gpu_name = { slot->text.id, text->data } });
	text->size = 0;
}

static void take_slot(struct agent *agent, struct agent_slot *slot)
{
	struct gpu_work *work = &slot->work;

	if (work->kind == SLOT_NAME || work->kind == SLOT_DEVICE) {
		take_text(agent, slot);
	} else if (work->kind == SLOT_CLOCK) {
		send_batch(agent);
		/* A capture cannot store a larger number, and no real clock gives one. */
		if (!(((uint64_t)work->start_ns | (uint64_t)work->end_ns) >> 62))
			send_event(
				agent,
				(struct event){
					EVENT_GPU_CLOCK,
					.gpu_clock = { work->start_ns,
						       work->end_ns - agent->clock_offset_ns } });
	} else if (work->kind && work->kind < WORK_KINDS) {
		if (work_is_launch(work))
			work->start_ns -= agent->clock_offset_ns;
		if (!known(agent->first_work_ns))
			agent->first_work_ns = agent->now_ns;
		graph_watch_take(&agent->graphs, work, agent->now_ns);
		work_pack(&agent->batch, &agent->base, work);
		if (agent->batch.size >= WORK_BATCH_BYTES)
			send_batch(agent);
	}
}

static void drain(struct agent *agent)
{
	struct agent_memory *shared = agent->shared;
	uint64_t waiting = MIN(shared->head - agent->tail, AGENT_SLOTS);

	/* Read the time after the head, so that all this work finished before now_ns. */
	agent->now_ns = clock_now_ns();
	for (; waiting; waiting--) {
		struct agent_slot *slot = &shared->slots[agent->tail % AGENT_SLOTS], copy;

		if (slot->sequence != agent->tail + 1)
			break;
		memcpy(&copy, slot, sizeof(copy));
		take_slot(agent, &copy);
		if (++agent->tail % RELEASE_SLOTS == 0)
			shared->tail = agent->tail;
	}
	shared->tail = agent->tail;
	send_batch(agent);

	uint32_t dropped = shared->dropped - agent->dropped;

	agent->dropped += dropped;
	if (dropped) {
		send_event(agent, (struct event){ EVENT_GPU_LOST, .lost = { dropped } });
		graph_watch_forget(&agent->graphs);
	}
}

/* since_ns is on the agent's clock, or 0 for now. */
static void set_state(struct agent *agent, enum gpu_state state, int64_t since_ns)
{
	since_ns = since_ns > 0 ? MIN(since_ns - agent->clock_offset_ns, agent->now_ns) :
				  agent->now_ns;
	if (state != agent->state)
		send_event(agent, (struct event){ EVENT_GPU_STATE,
						  .gpu_state = { state, since_ns, agent->rank,
								 agent->shared->cupti_version } });
	agent->state = state;
}

static void begin(struct agent *agent)
{
	struct agent_memory *shared = agent->shared;

	agent->tail = shared->tail;
	set_state(agent, GPU_TRACING, shared->started_ns);
	if (shared->cupti_version < CUPTI_SAFE_TO_STOP)
		send_warning(agent, WARNING_GPU_FRAGILE);
	if (shared->cupti_version < CUPTI_SAFE_TO_RESTART && shared->starts > 1)
		send_warning(agent, WARNING_GPU_RESTARTED);
	if (shared->had_user)
		send_warning(agent, WARNING_GPU_HAD_USER);
	agent->is_light = shared->graphs_are_whole;
	if (agent->is_light != (agent->mode == AGENT_MODE_LIGHT))
		send_warning(agent,
			     agent->is_light ? WARNING_GPU_STILL_LIGHT : WARNING_GPU_NOT_LIGHT);
}

static void check_while_tracing(struct agent *agent, uint32_t state)
{
	const struct agent_memory *shared = agent->shared;

	if (agent->forks != shared->forks)
		send_warning(agent, WARNING_GPU_FORK);
	if (shared->has_unloaded && shared->cupti_version < CUPTI_SAFE_TO_UNLOAD)
		send_warning(agent, WARNING_GPU_STALE_NAMES);
	if (graph_watch_has_missed(&agent->graphs, agent->now_ns, state == AGENT_STOPPED))
		send_warning(agent, WARNING_GPU_GRAPHS_UNSEEN);
}

static void end(struct agent *agent, uint32_t why)
{
	static const enum warning warnings[] = {
		[AGENT_HEARTBEAT_LOST] = WARNING_GPU_LAPSED,
		[AGENT_NO_CUPTI] = WARNING_GPU_NO_CUPTI,
		[AGENT_TAKEN] = WARNING_GPU_TAKEN,
		[AGENT_REFUSED] = WARNING_GPU_REFUSED,
		[AGENT_OVERRUN] = WARNING_GPU_OVERRUN,
		[AGENT_COSTLY] = WARNING_GPU_COSTLY,
	};
	bool failed = why > AGENT_STOPPED && why < ARRAY_SIZE(warnings);

	if (failed)
		send_warning(agent, warnings[why]);
	if (agent->state == GPU_TRACING && why > AGENT_TRACING && why != AGENT_TAKEN &&
	    !agent->shared->is_finalized)
		send_warning(agent, WARNING_GPU_STAYS);
	if (agent->state == GPU_TRACING)
		set_state(agent, GPU_STOPPED, agent->shared->stopped_ns);
	else if (failed)
		set_state(agent, GPU_BLIND, 0);
	agent->is_over = true;
}

enum gpu_state agent_poll(struct agent *agent)
{
	struct agent_memory *shared = agent->shared;
	bool has_exited = pid_has_exited(agent->pid, agent->exit_fd);
	uint32_t state = shared->served == agent->session ? shared->state : 0;

	if (agent->is_over)
		return agent->state;
	shared->heartbeat++;
	agent->now_ns = clock_now_ns();
	if (state == AGENT_WAITING)
		set_state(agent, GPU_WAITING, 0);
	else if (state && shared->started_ns && agent->state != GPU_TRACING)
		begin(agent);
	if (agent->state == GPU_TRACING) {
		drain(agent);
		check_while_tracing(agent, state);
	}
	agent->forks = shared->forks;
	if (state > AGENT_TRACING || has_exited)
		end(agent, state);
	return agent->state;
}

bool agent_is_over(const struct agent *agent)
{
	return agent->is_over;
}

bool agent_is_light(const struct agent *agent)
{
	return agent->is_light;
}

int64_t agent_first_work_ns(const struct agent *agent)
{
	return agent->first_work_ns;
}

const char *agent_device(const struct agent *agent)
{
	return agent->device;
}
