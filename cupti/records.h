/*
 * The shared memory between the GPU agent, which runs inside the server, and ttft.
 *
 * The agent creates the memory as a sealed memfd. ttft opens it through /proc and locks it, so one
 * ttft at a time uses an agent. An agent is never unloaded, and can serve many sessions:
 *   1. ttft sets `mode` and `detach`, increments `session`, and rings the `bell`, a futex on which
 *      the agent's thread sleeps.
 *   2. The agent starts CUPTI, and answers in `state` and `served`.
 *   3. Any thread of the server appends to the ring `slots`. It reserves slots by advancing `head`,
 *      and publishes each by setting its `sequence`. ttft reads slots and advances `tail`. Writers
 *      never wait: what does not fit is counted in `dropped`.
 *   4. ttft increments `heartbeat` at every poll. The session ends when ttft sets
 *      `stopped_session`, or when the heartbeat stops because ttft has died.
 *
 * Times are on the server's CLOCK_MONOTONIC, unless stated otherwise.
 */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A server may still have an older agent. Raise both numbers whenever the layout changes. */
#define AGENT_LIBRARY_NAME "ttft-agent-2"
#define AGENT_MEMORY_NAME "ttft-ring-2"

#define AGENT_SLOTS (UINT64_C(1) << 17)
#define AGENT_SLOT_TEXT_BYTES 48
#define AGENT_MAX_TEXT_BYTES 4096
#define AGENT_MAX_NAMES 16384
#define AGENT_MAX_DEVICES 64
/* The agent stops tracing when ttft's heartbeat has not changed for this long. */
#define AGENT_LEASE_MS 3000
/* It also stops if handling records takes this much of a core, over this long. */
#define AGENT_MAX_CPU_PERCENT 80
#define AGENT_CPU_PERIOD_MS 5000

/*
 * The first CUPTI releases in which each thing is safe, as cuptiGetVersion() numbers them.
 *
 * 12.4 Update 1 fixed a crash in tracing whole graphs, and one in finalizing a program that has
 * graphs. It has the same number as 12.4, so only the next number is sure to have those fixes.
 * PyTorch does not finalize such a program before 12.6, because starting again crashed.
 */
#define CUPTI_SAFE_WITH_GRAPHS 23    /* 12.5 */
#define CUPTI_SAFE_TO_FINALIZE 24    /* 12.6 */
#define CUPTI_SAFE_TO_STOP 130001    /* 13.0 Update 1 */
#define CUPTI_SAFE_TO_RESTART 130101 /* 13.1 Update 1 */
#define CUPTI_SAFE_TO_UNLOAD 130401  /* 13.4 Update 1: names are right after a module's reload */

/* The values below WORK_KINDS are stored in captures, and must not change. */
enum work_kind {
	WORK_LAUNCH = 1, /* calls made on the CPU */
	WORK_LAUNCH_GRAPH,
	WORK_LAUNCH_COPY, /* or a memset */
	WORK_KERNEL,	  /* this and the rest ran on a GPU */
	WORK_COPY_TO_DEVICE,
	WORK_COPY_TO_HOST,
	WORK_COPY,
	WORK_MEMSET,
	WORK_GRAPH, /* one run of a whole CUDA graph, whose nodes were not traced */
	WORK_KINDS,

	SLOT_CLOCK = 64, /* CUPTI's clock read work.start_ns at the time work.end_ns */
	SLOT_NAME,	 /* a piece of a kernel's name */
	SLOT_DEVICE,	 /* a piece of "BUS-ID NAME" */
};

/*
 * A launch sets thread, and has its time in start_ns. Work on a GPU sets the other fields, and its
 * times are on CUPTI's clock. A launch and its work have the same correlation.
 */
struct gpu_work {
	uint32_t kind, correlation, thread, device, stream;
	uint32_t name;	 /* the id of a kernel's name, or 0 */
	uint64_t amount; /* a kernel's grid width, or bytes */
	int64_t start_ns, end_ns;
};

struct agent_slot {
	_Atomic uint64_t sequence; /* the slot's position in the stream plus one, once written */
	union {
		struct gpu_work work;
		/* A long text continues in the next slots, up to the first that has a NUL. */
		struct {
			uint32_t kind, id;
			char bytes[AGENT_SLOT_TEXT_BYTES];
		} text;
	};
};

enum agent_state {
	AGENT_WAITING = 1, /* for the process to start CUDA */
	AGENT_TRACING,
	/* Each of the following states ends a session. */
	AGENT_STOPPED,
	AGENT_HEARTBEAT_LOST,
	AGENT_NO_CUPTI,
	AGENT_TAKEN,   /* another profiler has CUPTI */
	AGENT_REFUSED, /* a CUPTI call failed with the code in `error` */
	AGENT_OVERRUN, /* CUPTI kept too many buffers without returning them */
	AGENT_COSTLY,  /* handling records took too much CPU time */
};

enum agent_mode {
	AGENT_MODE_FULL,  /* a record for every kernel */
	AGENT_MODE_LIGHT, /* one record for each run of a CUDA graph, if CUPTI is new enough */
};

/* Whether a session ends with cuptiFinalize(). It never does if another profiler has used CUPTI. */
enum agent_detach {
	AGENT_DETACH_AUTO, /* from CUPTI_SAFE_TO_FINALIZE on */
	AGENT_DETACH_FINALIZE,
	AGENT_DETACH_KEEP,
};

struct agent_memory {
	/* Written by ttft. */
	_Atomic uint32_t session, stopped_session;
	_Atomic uint32_t bell; /* a futex, woken after either of those changes */
	_Atomic uint32_t heartbeat;
	uint32_t mode, detach;

	/* Written by the agent. Except for starts and forks, they describe the session `served`. */
	_Alignas(64) _Atomic uint32_t served, state;
	uint32_t error, cupti_version;
	uint32_t starts;		/* how often this process has started CUPTI */
	uint32_t had_user;		/* another profiler had used CUPTI before ttft */
	uint32_t graphs_are_whole;	/* by this session's mode, or an earlier one's */
	uint32_t has_unloaded;		/* the server has unloaded a module of kernels */
	uint32_t is_finalized;		/* the session ended with cuptiFinalize() */
	int64_t started_ns, stopped_ns; /* or 0 */
	_Atomic uint32_t forks;
	_Atomic uint64_t dropped;

	_Alignas(64) _Atomic uint64_t head; /* the next slot to write */
	_Alignas(64) _Atomic uint64_t tail; /* the next slot to read */
	_Alignas(4096) struct agent_slot slots[AGENT_SLOTS];
};

static inline void agent_wake(struct agent_memory *memory)
{
	memory->bell++;
	syscall(SYS_futex, &memory->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}
