/*
 * Starts and stops CUPTI.
 *
 * A session ends by disabling, flushing and unsubscribing. That leaves CUPTI hooked into the
 * driver, where it may still slow launches, and where graphs stay whole once a session has traced
 * them so. cuptiFinalize() undoes both, so it is called too wherever it is known to be safe.
 */
#include "cupti/agent.h"

/* How often CUPTI's own thread hands back full buffers. */
#define FULL_BUFFER_MS 10
/*
 * Another profiler has taken over if this many launches and ticks pass with no buffer callback.
 * That is more launches than one buffer holds, and longer than capturing a graph takes.
 */
#define DISPLACED_LAUNCHES 2048
#define DISPLACED_TICKS 20

static const struct {
	CUpti_ActivityKind kind;
	bool is_common; /* other profilers enable it too */
} activities[] = {
	/* It comes first, so that no graph is traced node by node in the meantime. */
	{ CUPTI_ACTIVITY_KIND_GRAPH_TRACE },
	/* All four are needed: tracing only kernels leaks memory on the device. */
	{ CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, true },
	{ CUPTI_ACTIVITY_KIND_MEMCPY, true },
	{ CUPTI_ACTIVITY_KIND_MEMCPY2 },
	{ CUPTI_ACTIVITY_KIND_MEMSET, true },
};

/* This session. */
static enum agent_detach detach;
static uint64_t launches_at_buffer, buffer_calls;
static int ticks_since_buffer;
static bool was_displaced;

/* What has happened to CUPTI since it was loaded, or last finalized. */
static struct {
	bool has_our_callbacks, graphs_are_whole, had_other_user;
} history;

/*
 * Before CUPTI 13.0 Update 1, flushing can crash and disabling can deadlock. NVIDIA does not say
 * when, so on those releases the agent does neither while another thread is launching.
 */
static bool is_fragile(void)
{
	return shared->cupti_version < CUPTI_SAFE_TO_STOP;
}

static bool is_used(CUpti_ActivityKind kind)
{
	return kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE || shared->graphs_are_whole;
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

	history.has_our_callbacks |= !error;
	error = error ?: cupti.ActivityFlushPeriod(FULL_BUFFER_MS) ?: calls_listen();
	for (size_t i = 0; !error && i < ARRAY_SIZE(activities); i++) {
		if (is_used(activities[i].kind))
			error = cupti.ActivityEnable(activities[i].kind);
		history.graphs_are_whole |= !error && shared->graphs_are_whole;
	}
	return error;
}

static CUptiResult begin_session(void)
{
	/* Flushing succeeds only if a profiler has registered buffers, now or in the past. */
	shared->had_user = !history.has_our_callbacks && !cupti.ActivityFlushAll(0);
	history.had_other_user |= shared->had_user;
	shared->graphs_are_whole =
		history.graphs_are_whole || (shared->mode == AGENT_MODE_LIGHT &&
					     shared->cupti_version >= CUPTI_SAFE_WITH_GRAPHS);
	detach = shared->detach;
	buffers_set_small(shared->graphs_are_whole);
	ring_open();
	activity_forget_names();
	activity_expect_unfinished(false);
	cost_begin();
	cuda_send_devices();
	send_clock();
	return enable();
}

enum agent_state trace_start(void)
{
	if (!cupti_load())
		return AGENT_NO_CUPTI;

	CUptiResult error = buffers_open() ? cupti.GetVersion(&shared->cupti_version) :
					     CUPTI_ERROR_OUT_OF_MEMORY;

	error = error ?: calls_subscribe();
	if (!error && has_other_user()) {
		calls_unsubscribe();
		error = CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	}
	if (error == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
		return AGENT_TAKEN;
	if (!error && (error = begin_session()))
		trace_stop(AGENT_REFUSED);
	shared->error = error;
	if (error)
		return AGENT_REFUSED;
	launches_at_buffer = calls_launch_count();
	buffer_calls = buffers_calls();
	ticks_since_buffer = 0;
	/* Record launches only from now on, when each is sure to get its activity record. */
	calls_set_recording(true);
	shared->starts++;
	shared->started_ns = now_ns();
	return AGENT_TRACING;
}

/*
 * The launches since CUPTI last used our buffer callbacks. A profiler that starts later can replace
 * those callbacks, and this count is the only sign of it.
 */
static uint64_t unanswered_launches(void)
{
	if (buffer_calls != buffers_calls()) {
		buffer_calls = buffers_calls();
		launches_at_buffer = calls_launch_count();
	}
	return calls_launch_count() - launches_at_buffer;
}

enum agent_state trace_tick(void)
{
	if (!is_fragile() || calls_are_idle())
		cupti.ActivityFlushAll(0);
	send_clock();

	uint64_t unanswered = unanswered_launches();

	ticks_since_buffer = unanswered ? ticks_since_buffer + 1 : 0;
	if (ticks_since_buffer >= DISPLACED_TICKS && unanswered > DISPLACED_LAUNCHES)
		return AGENT_TAKEN;
	return cost_is_too_high() ? AGENT_COSTLY : AGENT_TRACING;
}

static void disable(void)
{
	/* A profiler that has taken over still needs the common kinds, and disables them itself. */
	for (size_t i = ARRAY_SIZE(activities); i--;)
		if (is_used(activities[i].kind) && !(was_displaced && activities[i].is_common))
			cupti.ActivityDisable(activities[i].kind);
}

static void flush_the_rest(void)
{
	activity_expect_unfinished(true);
	if (!was_displaced)
		cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

static void disable_and_flush(void)
{
	disable();
	flush_the_rest();
}

static bool should_finalize(void)
{
	/* Finalizing would destroy the other profiler's state as well. */
	if (history.had_other_user || detach == AGENT_DETACH_KEEP)
		return false;
	return detach == AGENT_DETACH_FINALIZE || shared->cupti_version >= CUPTI_SAFE_TO_FINALIZE;
}

/* Finalizing may wait for the GPU, which is an error while a graph is being captured. */
static void unsubscribe_and_finalize(void)
{
	calls_unsubscribe();
	shared->is_finalized = !calls_are_captured() && cupti.Finalize() == CUPTI_SUCCESS;
}

void trace_stop(enum agent_state why)
{
	calls_set_recording(false);
	shared->stopped_ns = now_ns();
	was_displaced = why == AGENT_TAKEN;
	if (!is_fragile()) {
		disable();
		sleep_ms(TICK_MS); /* for the work in flight to end */
		flush_the_rest();
	} else if (!calls_run_on_return(disable_and_flush)) {
		disable_and_flush();
	}
	cupti.ActivityFlushPeriod(0);
	send_clock();
	/* The last flush must have brought our last launches, or they went to someone else. */
	history.had_other_user |= was_displaced || has_other_user() ||
				  (why != AGENT_REFUSED && unanswered_launches());
	if (why == AGENT_REFUSED || !should_finalize() ||
	    !calls_run_on_return(unsubscribe_and_finalize))
		calls_unsubscribe();
	if (shared->is_finalized) {
		history = (__typeof__(history)){};
		buffers_forget_lent();
	}
}
