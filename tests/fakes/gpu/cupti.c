/*
 * The mock libcupti. It writes NVIDIA's own structs, and the real library steps through them.
 * It has the real library's reported quirks, and aborts on any call that is known to be unsafe.
 *
 * MOCK_CUPTI_VERSION gives it the habits of another release, such as 130001 for the 13.0.85 that
 * PyTorch 2.11 installs. Where NVIDIA does not say what happens, the mock assumes the worst.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/fakes/gpu/records.h"
#include "tests/fakes/gpu/mock.h"

#define MS INT64_C(1000000)
#define CALLBACK_IDS 2048
#define CANARY 0x5afe5afe5afe5afe
#define BIT(kind) (UINT64_C(1) << CUPTI_ACTIVITY_KIND_##kind)
#define NEEDED (BIT(CONCURRENT_KERNEL) | BIT(MEMCPY) | BIT(MEMSET))

enum fault {
	ZERO,
	REVERSED,
	SKIP,
	HOARD,
	TICKS,
	STEP,
	SUBSCRIBE,
	DISPLACE,
	OLD_GRAPHS,
	BURN,
	FAULTS
};
static const char *const fault_names[FAULTS] = {
	[ZERO] = "zero",	   /* the next kernel has no times */
	[REVERSED] = "reversed",   /* it ends before it starts */
	[SKIP] = "skip",	   /* it has no record */
	[HOARD] = "hoard",	   /* no buffer comes back unless forced */
	[TICKS] = "ticks",	   /* the clock counts cycles, as PyTorch can make it */
	[STEP] = "step",	   /* the clock jumps by a second */
	[SUBSCRIBE] = "subscribe", /* another profiler subscribes */
	[DISPLACE] = "displace",   /* one takes the buffers, and does not subscribe */
	/* The graphs are made now. If whole graphs are not being traced yet, they never will be. */
	[OLD_GRAPHS] = "make_graphs",
	/* Its thread takes a whole core, as in a long trace before 13.4 Update 1. */
	[BURN] = "burn",
};

struct held {
	uint8_t *bytes;
	size_t size, count, capacity;
	int64_t due_ns;
	struct held *next;
	struct pending {
		struct operation operation;
		uint32_t correlation;
	} pending[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, delivering = PTHREAD_MUTEX_INITIALIZER;
static void *real;
static __typeof__(cuptiActivityGetNextRecord) *real_next_record;
static _Atomic bool faults[FAULTS], subscribed, has_exited, listens[CALLBACK_IDS];
static _Atomic uint64_t enabled;
static _Atomic uint32_t period_ms, sessions;
/* These two last until it is finalized. */
static _Atomic bool is_attached, graphs_are_whole;
static _Atomic bool is_capturing;
static uint32_t release;
static _Atomic int64_t offset_ns, launched_ns[2];
static CUpti_CallbackFunc callback;
static _Atomic CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static struct held *newest;
static __thread enum { OUTSIDE, IN_LAUNCH_EXIT, IN_CALLBACK } place;

static void demand(bool condition, const char *otherwise)
{
	if (condition)
		return;
	fprintf(stderr, "mock CUPTI: %s\n", otherwise);
	abort();
}

static void enter(void)
{
	demand(mock_is_initialised(), "called before CUDA was initialised, or in a forked child");
	demand(!has_exited, "called after its state was freed at exit");
	demand(place != IN_CALLBACK, "called from a callback that may not call it");
}

/* The window leaves out a launch that began just after the caller looked. */
static void enter_fragile(void)
{
	int64_t now_ns = mock_clock_ns(CLOCK_MONOTONIC);
	bool is_launching = now_ns - launched_ns[0] <= 20 * MS &&
			    now_ns - launched_ns[1] <= 60 * MS &&
			    now_ns - launched_ns[1] >= 10 * MS;

	enter();
	demand(!is_launching || release >= 130001 || !(enabled || newest) ||
		       place == IN_LAUNCH_EXIT,
	       "flushed or disabled beside a launching thread, before 13.0 Update 1");
}

static void log_state(void)
{
	const char *path = getenv("MOCK_TRUTH");
	int fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

	if (fd < 0)
		return;
	dprintf(fd, "{\"cupti\": %d, \"subscribed\": %d, \"enabled\": %ld, \"attached\": %d}\n",
		getpid(), subscribed, (long)enabled, is_attached);
	close(fd);
}

static uint64_t to_clock(int64_t monotonic_ns)
{
	return faults[TICKS] ? monotonic_ns / 5 * 13 + monotonic_ns % 5 * 13 / 5 :
			       monotonic_ns + offset_ns;
}

static bool take_fault(enum fault fault)
{
	bool happens = faults[fault];

	if (happens)
		faults[fault] = false;
	return happens;
}

static size_t write_pending(uint8_t *to, const struct pending *pending, int64_t now_ns)
{
	const struct operation *operation = &pending->operation;
	uint64_t start = to_clock(operation->start_ns), end = to_clock(operation->end_ns);

	if (operation->end_ns > now_ns || (operation->kind == KERNEL && take_fault(ZERO)))
		start = end = 0;
	else if (operation->kind == KERNEL && take_fault(REVERSED))
		end = start - 1000;
	return write_record(to, operation, pending->correlation, start, end);
}

/* The odd records come first, and then the even ones backwards. */
static void hand_back(struct held *held, int64_t now_ns)
{
	size_t used = 0;
	int was = place;

	demand(*(uint64_t *)held->bytes == CANARY, "a buffer was changed or freed while held");
	for (size_t i = 1; i < held->count; i += 2)
		used += write_pending(held->bytes + used, &held->pending[i], now_ns);
	for (size_t i = (held->count + 1) / 2; i--;)
		used += write_pending(held->bytes + used, &held->pending[2 * i], now_ns);
	place = IN_CALLBACK;
	complete(NULL, 0, held->bytes, held->size, used);
	place = was;
	free(held);
}

/* Newest first. A buffer with any unfinished work stays, unless the flush is forced. */
static void deliver(bool only_full, bool forced)
{
	int64_t now_ns = mock_clock_ns(CLOCK_MONOTONIC);
	struct held *ready = NULL, **end = &ready;

	pthread_mutex_lock(&delivering);
	pthread_mutex_lock(&lock);
	for (struct held **at = &newest, *held; (held = *at);) {
		if (forced || (held->due_ns <= now_ns && !faults[HOARD] &&
			       (!only_full || held->count == held->capacity))) {
			*at = held->next;
			*end = held;
			*(end = &held->next) = NULL;
		} else {
			at = &held->next;
		}
	}
	pthread_mutex_unlock(&lock);
	for (struct held *next; ready; ready = next) {
		next = ready->next;
		hand_back(ready, now_ns);
	}
	pthread_mutex_unlock(&delivering);
}

static void spin_for_ms(int64_t ms)
{
	for (int64_t due_ns = mock_clock_ns(CLOCK_MONOTONIC) + ms * MS;
	     mock_clock_ns(CLOCK_MONOTONIC) < due_ns;)
		continue;
}

static void *deliver_full_buffers(void *unused)
{
	for (uint32_t ms = 0;; ms += 10) {
		if (faults[BURN] && enabled)
			spin_for_ms(10);
		else
			usleep(10 * 1000);
		if (ms % (period_ms ?: 1000) < 10)
			deliver(true, false);
	}
	return unused;
}

static void add_buffer(void)
{
	uint8_t *bytes = NULL;
	size_t size = 0, most = 0;

	place = IN_CALLBACK;
	request(&bytes, &size, &most);
	place = OUTSIDE;
	demand(bytes && size >= sizeof(union record), "a request for a buffer was declined");
	demand((uintptr_t)bytes % 8 == 0, "a buffer is not aligned");
	for (const struct held *held = newest; held; held = held->next)
		demand(held->bytes != bytes, "a buffer was lent twice");

	size_t capacity = size / sizeof(union record);
	struct held *held = malloc(sizeof(*held) + capacity * sizeof(struct pending));

	*held = (struct held){ bytes, size, 0, capacity, 0, newest };
	*(uint64_t *)bytes = CANARY;
	newest = held;
}

static void record(const struct operation *operation, uint32_t correlation)
{
	if (!(enabled & UINT64_C(1) << activity_kind(operation)) ||
	    (operation->kind == KERNEL && take_fault(SKIP)))
		return;
	if (!newest || newest->count == newest->capacity)
		add_buffer();
	newest->pending[newest->count++] = (struct pending){ *operation, correlation };
	newest->due_ns = MAX(newest->due_ns, operation->end_ns);
}

static void record_graph(const struct operation *nodes, size_t count, uint32_t correlation)
{
	struct operation whole = nodes[0];

	whole.kind = WHOLE_GRAPH;
	/* The notes for 13.1 Update 1 say that these ids were wrong, but not in what way. */
	if (sessions > 1 && release < 130101)
		correlation--;
	for (size_t i = 0; i < count; i++) {
		if (!graphs_are_whole)
			record(&nodes[i], correlation);
		whole.start_ns = MIN(whole.start_ns, nodes[i].start_ns);
		whole.end_ns = MAX(whole.end_ns, nodes[i].end_ns);
	}
	if (graphs_are_whole && !faults[OLD_GRAPHS])
		record(&whole, correlation);
}

static void call_back(uint32_t id, uint32_t correlation, CUpti_ApiCallbackSite site)
{
	CUresult result = CUDA_SUCCESS;
	CUpti_CallbackData data = { .callbackSite = site,
				    .correlationId = correlation,
				    .functionReturnValue = &result };

	place = site == CUPTI_API_EXIT ? IN_LAUNCH_EXIT : IN_CALLBACK;
	if (listens[id])
		callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
	place = OUTSIDE;
}

static void observe(uint32_t id, uint32_t correlation, const struct operation *operations,
		    size_t count)
{
	int64_t now_ns = mock_clock_ns(CLOCK_MONOTONIC);

	/* The latest launch, and one from a little earlier. */
	if (count && now_ns - launched_ns[1] > 40 * MS)
		launched_ns[1] = now_ns;
	if (count)
		launched_ns[0] = now_ns;
	if (id == CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2 ||
	    id == CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture)
		is_capturing = id != CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture;
	call_back(id, correlation, CUPTI_API_ENTER);
	pthread_mutex_lock(&lock);
	if (faults[DISPLACE] || is_capturing)
		count = 0;
	if (count && id == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch)
		record_graph(operations, count, correlation);
	else
		for (size_t i = 0; i < count; i++)
			record(&operations[i], correlation);
	pthread_mutex_unlock(&lock);
	call_back(id, correlation, CUPTI_API_EXIT);
}

static void free_state(void)
{
	has_exited = true;
	if (subscribed && mock_is_initialised())
		usleep(150 * 1000); /* long enough for a careless thread to call */
}

static __attribute__((constructor)) void load(void)
{
	const char *version = getenv("MOCK_CUPTI_VERSION");

	real = dlopen(getenv("MOCK_REAL_CUPTI") ?: REAL_CUPTI_PATH, RTLD_LAZY);
	demand(real, "NVIDIA's library is missing; run scripts/install-cupti.sh");
	real_next_record = dlsym(real, "cuptiActivityGetNextRecord");
	release = version ? strtoul(version, NULL, 10) : CUPTI_API_VERSION;
	offset_ns = mock_clock_ns(CLOCK_REALTIME) - mock_clock_ns(CLOCK_MONOTONIC);
	mock_observer = observe;
	atexit(free_state);
}

void mock_fault(const char *name)
{
	for (int fault = 0; fault < FAULTS; fault++) {
		if (strcmp(fault_names[fault], name) != 0)
			continue;
		faults[fault] = fault != OLD_GRAPHS || !(enabled & BIT(GRAPH_TRACE));
		offset_ns += fault == STEP ? 1000 * MS : 0;
		enabled |= fault == DISPLACE ? NEEDED : 0;
		return;
	}
	demand(false, "there is no such fault");
}

/* NOLINTBEGIN(readability-inconsistent-*,misc-unused-parameters): NVIDIA's prototypes */
#pragma GCC diagnostic ignored "-Wunused-parameter"

CUptiResult cuptiGetVersion(uint32_t *version)
{
	enter();
	*version = release;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name)
{
	enter();
	return ((__typeof__(cuptiGetCallbackName) *)dlsym(real, __func__))(domain, id, name);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **next)
{
	return real_next_record(buffer, used, next);
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped)
{
	*dropped = 0;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
	enter();
	*timestamp = to_clock(mock_clock_ns(CLOCK_MONOTONIC));
	return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data)
{
	enter();
	if (subscribed || faults[SUBSCRIBE])
		return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	*handle = (CUpti_SubscriberHandle)&subscribed;
	callback = function;
	subscribed = is_attached = true;
	log_state();
	return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle)
{
	enter();
	demand(subscribed && handle == (void *)&subscribed, "unsubscribed with no subscription");
	for (size_t id = 0; id < CALLBACK_IDS; id++)
		listens[id] = false;
	subscribed = false;
	log_state();
	return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
				CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
	enter();
	demand(subscribed && domain == CUPTI_CB_DOMAIN_DRIVER_API,
	       "a callback that is not a launch");
	listens[id] = enable;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
					   CUpti_BuffersCallbackCompleteFunc on_complete)
{
	static pthread_t thread;

	enter();
	demand(subscribed, "took the buffers before subscribing");
	complete = on_complete;
	faults[DISPLACE] = false;
	if (!thread)
		pthread_create(&thread, NULL, deliver_full_buffers, NULL);
	request = on_request;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
	enter();
	demand(subscribed && request, "enabled before subscribing and registering");
	demand(kind < 64 && UINT64_C(1) << kind & (NEEDED | BIT(MEMCPY2) | BIT(GRAPH_TRACE)),
	       "enabled a kind that serialises kernels");
	demand(kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE || release >= 23,
	       "tracing whole graphs can crash before 12.4 Update 1");
	/* cupti_activity.h says that disabling the kind does not bring a graph's nodes back. */
	graphs_are_whole |= kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
	sessions += !enabled;
	enabled |= UINT64_C(1) << kind;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
	enter_fragile();
	enabled &= ~(UINT64_C(1) << kind);
	return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130000
/* It came after 13.1, but this way the two builds differ as real releases do. */
CUptiResult cuptiActivityGetEnabledKinds(void *handle, void *kinds, uint32_t *size,
					 uint32_t *count);
CUptiResult cuptiActivityGetEnabledKinds(void *handle, void *kinds, uint32_t *size, uint32_t *count)
{
	*count = __builtin_popcountll(enabled);
	return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiActivityFlushPeriod(uint32_t ms)
{
	enter();
	period_ms = ms;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
	enter_fragile();
	if (!request)
		return faults[DISPLACE] ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
	demand(!enabled || (enabled & NEEDED) == NEEDED, "tracing only some kinds leaks memory");
	deliver(false, flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc function)
{
	demand(false, "a timestamp callback zeroes kernel times on 12.6 Update 2 to 13.0");
	return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void)
{
	enter();
	demand(place == IN_LAUNCH_EXIT && release >= 22, "finalized where that can crash");
	demand(!is_capturing, "finalized while a graph was being captured");
	demand(!enabled && !newest && !subscribed, "finalized while a profiler was using it");
	request = NULL;
	is_attached = graphs_are_whole = false;
	log_state();
	return CUPTI_SUCCESS;
}
/* NOLINTEND(readability-inconsistent-*,misc-unused-parameters) */
