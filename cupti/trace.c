/*
 * Starts and stops CUPTI, and records each launch.
 *
 * cuptiFinalize() is never called: it is safe only inside a launch, and has crashed servers that
 * use graphs. After a session CUPTI stays loaded, with nothing enabled.
 */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti/agent.h"

#define MAX_CALLBACK_ID 2048
/* How often CUPTI's own thread hands back full buffers. */
#define FULL_BUFFER_MS 10
/*
 * Another profiler has taken over if this many launches and ticks pass with no buffer callback.
 * That is more launches than one buffer holds, and longer than capturing a graph takes.
 */
#define DISPLACED_LAUNCHES 2048
#define DISPLACED_TICKS 20

/* All four are needed: tracing only kernels leaks memory on the device. */
static const CUpti_ActivityKind activities[] = {
	CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
	CUPTI_ACTIVITY_KIND_MEMCPY,
	CUPTI_ACTIVITY_KIND_MEMCPY2,
	CUPTI_ACTIVITY_KIND_MEMSET,
};

/* Matched by prefix, which covers the _ptsz variants and calls newer than our headers. */
static const struct {
	const char *prefix;
	enum work_kind kind;
} calls[] = {
	{ "cuLaunchKernel", WORK_LAUNCH },	{ "cuLaunchCooperativeKernel", WORK_LAUNCH },
	{ "cuGraphLaunch", WORK_LAUNCH_GRAPH }, { "cuMemcpy", WORK_LAUNCH_COPY },
	{ "cuMemset", WORK_LAUNCH_COPY },
};

enum disabling { ENABLED, DISABLE_WANTED, DISABLING, DISABLED };

static uint8_t kinds[MAX_CALLBACK_ID];
static CUpti_SubscriberHandle subscriber;
static _Atomic enum disabling disabling = DISABLED;
static _Atomic uint64_t launches;
static uint64_t launches_at_tick, launches_at_buffer, buffer_calls;
static int ticks_since_buffer;
static bool was_displaced;

/*
 * Before CUPTI 13.0 Update 1, flushing can crash and disabling can deadlock. NVIDIA does not say
 * when, so on those releases the agent does neither while another thread is launching.
 */
static bool is_fragile(void)
{
	return shared->cupti_version < CUPTI_SAFE_TO_STOP;
}

static void flush_the_rest(void)
{
	activity_expect_unfinished(true);
	if (!was_displaced)
		cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

static void disable_once(void)
{
	enum disabling wanted = DISABLE_WANTED;

	if (!atomic_compare_exchange_strong(&disabling, &wanted, DISABLING))
		return;
	/* A profiler that has taken over still needs the common kinds, and disables them itself. */
	for (size_t i = 0; i < ARRAY_SIZE(activities); i++)
		if (!was_displaced || activities[i] == CUPTI_ACTIVITY_KIND_MEMCPY2)
			cupti.ActivityDisable(activities[i]);
	if (is_fragile())
		flush_the_rest();
	disabling = DISABLED;
}

static void CUPTIAPI on_launch(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
			       const void *data)
{
	/* The default TLS model would call the dynamic linker, and allocate, inside a launch. */
	static __thread uint32_t thread __attribute__((tls_model("initial-exec")));
	const CUpti_CallbackData *call = data;

	(void)context;
	if (!shared || domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= MAX_CALLBACK_ID)
		return;
	if (call->callbackSite == CUPTI_API_EXIT) {
		if (disabling == DISABLE_WANTED)
			disable_once();
		return;
	}
	if (!thread)
		thread = syscall(SYS_gettid);
	/* The count need not be exact, and an atomic addition would double this callback's cost. */
	atomic_store_explicit(&launches, atomic_load_explicit(&launches, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	if (disabling == ENABLED)
		ring_put_work(&(struct gpu_work){ kinds[id], call->correlationId, thread,
						  .start_ns = now_ns() });
}

static CUptiResult enable_callbacks(void)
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

/*
 * Sends a reading of both clocks. The fastest of a few tries is the least likely to have been
 * preempted.
 */
static void send_clock(void)
{
	struct gpu_work reading = { SLOT_CLOCK };
	int64_t least_ns = INT64_MAX;

	for (int i = 0; i < 4; i++) {
		int64_t before_ns = now_ns();
		uint64_t stamp;

		if (cupti.GetTimestamp(&stamp))
			return;

		int64_t took_ns = now_ns() - before_ns;

		if (took_ns < least_ns) {
			least_ns = took_ns;
			reading.start_ns = (int64_t)stamp;
			reading.end_ns = before_ns + took_ns / 2;
		}
	}
	ring_put_work(&reading);
}

/* A profiler that has not subscribed can be detected only by the activities it has enabled. */
static bool has_other_user(void)
{
	uint32_t count = 0;

	return cupti.ActivityGetEnabledKinds &&
	       !cupti.ActivityGetEnabledKinds(NULL, NULL, NULL, &count) && count;
}

static CUptiResult enable(void)
{
	CUptiResult error = cupti.ActivityRegisterCallbacks(buffers_lend, buffers_take_back);

	error = error ?: cupti.ActivityFlushPeriod(FULL_BUFFER_MS) ?: enable_callbacks();
	for (size_t i = 0; !error && i < ARRAY_SIZE(activities); i++)
		error = cupti.ActivityEnable(activities[i]);
	return error;
}

enum agent_state trace_start(void)
{
	if (!cupti_load())
		return AGENT_NO_CUPTI;

	CUptiResult error = buffers_open() ? cupti.GetVersion(&shared->cupti_version) :
					     CUPTI_ERROR_OUT_OF_MEMORY;

	error = error ?: cupti.Subscribe(&subscriber, on_launch, NULL);
	if (!error && has_other_user()) {
		cupti.Unsubscribe(subscriber);
		return AGENT_TAKEN;
	}
	if (error == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
		return AGENT_TAKEN;
	if (!error) {
		/*
		 * Flushing succeeds only if another profiler has registered buffers, now or in the
		 * past.
		 */
		shared->had_user = !shared->starts && !cupti.ActivityFlushAll(0);
		ring_open();
		activity_forget_names();
		activity_expect_unfinished(false);
		cuda_send_devices();
		send_clock();
		if ((error = enable()))
			trace_stop(AGENT_REFUSED);
	}
	shared->error = error;
	if (error)
		return AGENT_REFUSED;
	/* Record launches only from now on, when each is sure to get its activity record. */
	disabling = ENABLED;
	launches_at_tick = launches_at_buffer = launches;
	ticks_since_buffer = 0;
	shared->starts++;
	shared->started_ns = now_ns();
	return AGENT_TRACING;
}

static bool may_call_now(void)
{
	uint64_t before = launches_at_tick;

	launches_at_tick = launches;
	return !is_fragile() || launches_at_tick == before;
}

/* A profiler that starts later can replace our buffer callbacks, and CUPTI does not say so. */
static bool is_displaced(void)
{
	if (buffer_calls != buffers_calls() || launches == launches_at_buffer) {
		buffer_calls = buffers_calls();
		launches_at_buffer = launches;
		ticks_since_buffer = 0;
	}
	return ++ticks_since_buffer > DISPLACED_TICKS &&
	       launches - launches_at_buffer > DISPLACED_LAUNCHES;
}

enum agent_state trace_tick(void)
{
	if (may_call_now())
		cupti.ActivityFlushAll(0);
	send_clock();
	return is_displaced() ? AGENT_TAKEN : AGENT_TRACING;
}

static void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = TICK_MS * NS_PER_MS }, NULL);
}

void trace_stop(enum agent_state why)
{
	shared->stopped_ns = now_ns();
	was_displaced = why == AGENT_TAKEN;
	launches_at_tick = launches;
	disabling = DISABLE_WANTED;
	if (!is_fragile())
		disable_once();
	/*
	 * On a fragile release, either the next launch disables CUPTI as it returns, or this thread
	 * does after a tick with no launch.
	 */
	do {
		nap();
		if (may_call_now())
			disable_once();
	} while (disabling != DISABLED);
	if (!is_fragile())
		flush_the_rest();
	cupti.ActivityFlushPeriod(0);
	send_clock();
	cupti.Unsubscribe(subscriber);
}
