/*
 * The GPU agent, a library that records kernel launches and GPU activity through CUPTI. It runs
 * inside the user's server, so it never prints, exits or raises a signal. This header declares all
 * of its modules; records.h explains how it talks to ttft.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

#include "cupti/records.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define NS_PER_MS INT64_C(1000000)
#define TICK_MS 100

/* glibc 2.34 gave some functions new symbol versions. The old versions load on any glibc. */
#if defined(__x86_64__)
#define OLD_GLIBC(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5")
#else
#define OLD_GLIBC(name) __asm__(".symver " #name "," #name "@GLIBC_2.17")
#endif

/* The default TLS model would call the dynamic linker, and allocate, inside a launch. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static inline int64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* For less than a second. */
static inline void sleep_ms(int ms)
{
	nanosleep(&(struct timespec){ .tv_nsec = ms * NS_PER_MS }, NULL);
}

/* ring.c: any thread may write, and no writer waits. Records that do not fit are counted. */
extern struct agent_memory *shared; /* NULL in a forked child */
bool ring_create(void);
void ring_leave_to_parent(void);
/* Empties the ring and faults its pages in. */
void ring_open(void);
/* Releases the ring's pages. */
void ring_close(void);
void ring_put_work(const struct gpu_work *work);
bool ring_put_text(uint32_t kind, uint32_t id, const char *text);

/* libraries.c: the server's own CUDA driver and CUPTI. */
#define CUPTI_FUNCTIONS(X) \
	X(GetVersion) \
	X(GetTimestamp) \
	X(GetCallbackName) \
	X(Subscribe) \
	X(Unsubscribe) \
	X(Finalize) \
	X(EnableCallback) \
	X(ActivityRegisterCallbacks) \
	X(ActivityEnable) \
	X(ActivityDisable) \
	X(ActivityFlushAll) \
	X(ActivityFlushPeriod) \
	X(ActivityGetNextRecord) \
	X(ActivityGetNumDroppedRecords)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name being declared */
#define AS_POINTER(name) __typeof__(cupti##name) *name;

extern struct cupti_functions {
	CUPTI_FUNCTIONS(AS_POINTER)
	/* NULL in older releases. */
	CUptiResult (*ActivityGetEnabledKinds)(void *, void *, uint32_t *, uint32_t *);
} cupti;

bool cuda_is_ready(void);
/* These need CUDA to be ready: some releases of CUPTI crash without it. */
bool cupti_load(void);
void cuda_send_devices(void);

/* buffers.c: CUPTI's activity buffers. */
bool buffers_open(void);
void buffers_close(void);
/* Small buffers suit a mode with few records. */
void buffers_set_small(bool small);
/* Call it after cuptiFinalize(), when CUPTI can no longer return a buffer. */
void buffers_forget_lent(void);
void CUPTIAPI buffers_lend(uint8_t **buffer, size_t *size, size_t *max_records);
void CUPTIAPI buffers_take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
				size_t used);
/* The number of calls to the two functions above. */
uint64_t buffers_calls(void);
bool buffers_overrun(void);

/* activity.c: converts CUPTI's activity records to struct gpu_work. */
void activity_forget_names(void);
void activity_send(uint8_t *buffer, size_t used);
/* While this is set, records with no end time are skipped. A forced flush yields such records. */
void activity_expect_unfinished(bool expect);

/* calls.c: the server's calls of the CUDA driver. Only the agent's thread may subscribe. */
typedef void task_fn(void);
CUptiResult calls_subscribe(void);
void calls_unsubscribe(void);
CUptiResult calls_listen(void);
/* While this is set, launches are counted and sent. */
void calls_set_recording(bool recording);
uint64_t calls_launch_count(void);
/* Whether nothing has been launched for a tick. */
bool calls_are_idle(void);
/* Whether any thread is capturing a CUDA graph. */
bool calls_are_captured(void);
bool calls_thread_has_launched(void);
/*
 * Runs the task as the server's next launch returns or, once the server is idle, as a call of the
 * agent's own does. Waits for it, and returns false if CUPTI gave it no place to run.
 */
bool calls_run_on_return(task_fn *task);

/* cost.c: the CPU time that handling records takes. */
void cost_begin(void);
/* Counts what the calling thread has used since it last called this. */
void cost_count_this_thread(void);
/* Call it at each tick. */
bool cost_is_too_high(void);

/* trace.c: one session with CUPTI. The first two return AGENT_TRACING, or why tracing ended. */
enum agent_state trace_start(void);
enum agent_state trace_tick(void);
void trace_stop(enum agent_state why);
