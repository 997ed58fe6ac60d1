/*
 * Listens to the server's calls of the CUDA driver, as CUPTI's subscriber. It records each launch,
 * and can run a task as a call returns, which is the only safe place for some CUPTI functions.
 */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti/agent.h"

#define MAX_CALLBACK_ID 2048
#define TASK_POLL_MS 5

/* The calls that launch nothing. They follow the launches of enum work_kind. */
enum { BEGIN_CAPTURE = WORK_KINDS, END_CAPTURE, UNLOAD, OWN_CALL };

/* Matched by prefix, which covers the _ptsz variants and calls newer than our headers. */
static const struct {
	const char *prefix;
	uint8_t kind;
} calls[] = {
	{ "cuLaunchKernel", WORK_LAUNCH },	{ "cuLaunchCooperativeKernel", WORK_LAUNCH },
	{ "cuGraphLaunch", WORK_LAUNCH_GRAPH }, { "cuMemcpy", WORK_LAUNCH_COPY },
	{ "cuMemset", WORK_LAUNCH_COPY },	{ "cuStreamBeginCapture", BEGIN_CAPTURE },
	{ "cuStreamEndCapture", END_CAPTURE },	{ "cuModuleUnload", UNLOAD },
	{ "cuLibraryUnload", UNLOAD },		{ "cuDeviceGetCount", OWN_CALL },
};

static uint8_t kinds[MAX_CALLBACK_ID];
static CUpti_SubscriberHandle subscriber;
static _Atomic bool is_recording, task_is_done;
static _Atomic uint64_t launches;
static _Atomic int64_t launched_ns;
static _Atomic int captures; /* of CUDA graphs, in progress */
static _Atomic(task_fn *) waiting_task;
static THREAD_LOCAL uint32_t thread; /* its id, once it has launched */
static THREAD_LOCAL bool thread_captures, thread_is_agents;

static void on_launch(enum work_kind kind, uint32_t correlation)
{
	int64_t time_ns = now_ns();

	atomic_store_explicit(&launched_ns, time_ns, memory_order_relaxed);
	/* A captured launch only adds a node to a graph, and will get no activity record. */
	if (!is_recording || (thread_captures && captures))
		return;
	if (!thread)
		thread = syscall(SYS_gettid);
	/* The count need not be exact, and an atomic addition would double this callback's cost. */
	atomic_store_explicit(&launches, atomic_load_explicit(&launches, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	ring_put_work(&(struct gpu_work){ kind, correlation, thread, .start_ns = time_ns });
}

static void on_return(uint8_t kind, const CUresult *result)
{
	task_fn *task;

	if (kind == BEGIN_CAPTURE && *result == CUDA_SUCCESS) {
		thread_captures = true;
		captures++;
	} else if (kind == END_CAPTURE && captures) {
		thread_captures = false;
		captures--;
	} else if (kind == UNLOAD) {
		shared->has_unloaded = true;
	} else if (waiting_task && (kind < WORK_KINDS || thread_is_agents) &&
		   (task = atomic_exchange(&waiting_task, NULL))) {
		task();
		task_is_done = true;
	}
}

static void CUPTIAPI on_call(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
			     const void *data)
{
	const CUpti_CallbackData *call = data;

	(void)context;
	if (!shared || domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= MAX_CALLBACK_ID)
		return;
	if (call->callbackSite == CUPTI_API_EXIT)
		on_return(kinds[id], call->functionReturnValue);
	else if (kinds[id] < WORK_KINDS)
		on_launch(kinds[id], call->correlationId);
}

CUptiResult calls_subscribe(void)
{
	thread_is_agents = true;
	captures = 0;
	launched_ns = now_ns(); /* earlier launches were not seen */
	return cupti.Subscribe(&subscriber, on_call, NULL);
}

void calls_unsubscribe(void)
{
	cupti.Unsubscribe(subscriber);
}

CUptiResult calls_listen(void)
{
	CUptiResult error = CUPTI_SUCCESS;

	for (uint32_t id = 1; !error && id < MAX_CALLBACK_ID; id++) {
		const char *name;

		if (cupti.GetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) || !name)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
			if (!strncmp(name, calls[i].prefix, strlen(calls[i].prefix)))
				kinds[id] = calls[i].kind;
		if (kinds[id])
			error = cupti.EnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
	}
	return error;
}

void calls_set_recording(bool recording)
{
	is_recording = recording;
}

uint64_t calls_launch_count(void)
{
	return launches;
}

bool calls_are_idle(void)
{
	return now_ns() - launched_ns >= TICK_MS * NS_PER_MS;
}

bool calls_are_captured(void)
{
	return captures > 0;
}

bool calls_thread_has_launched(void)
{
	return thread;
}

bool calls_run_on_return(task_fn *task)
{
	task_is_done = false;
	waiting_task = task;
	while (!task_is_done) {
		if (waiting_task && calls_are_idle()) {
			cuda_is_ready(); /* makes the OWN_CALL */
			if (atomic_exchange(&waiting_task, NULL))
				return false;
		}
		sleep_ms(TASK_POLL_MS);
	}
	return true;
}
