/*
 * All that the agent shares with ttft: one block of memory, which the agent makes as a memfd and
 * ttft opens through /proc. Times are the server's CLOCK_MONOTONIC unless they say otherwise.
 */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An agent is never unloaded, so raise the number in both with any change to this file. */
#define AGENT_LIBRARY_NAME "ttft-agent-1"
#define AGENT_MEMORY_NAME "ttft-ring-1"

#define AGENT_SLOTS (UINT64_C(1) << 17)
#define AGENT_SLOT_TEXT_BYTES 48
#define AGENT_MAX_TEXT_BYTES 4096
#define AGENT_MAX_NAMES 16384
#define AGENT_MAX_DEVICES 64
/* The agent stops when ttft's heartbeat has been still for this long. */
#define AGENT_LEASE_MS 3000

/* cuptiGetVersion() of the first releases in which these were mended. */
#define CUPTI_SAFE_TO_STOP 130001
#define CUPTI_SAFE_TO_RESTART 130101

/* The numbers below WORK_KINDS are in captures. */
enum work_kind {
	WORK_LAUNCH = 1, /* the host's calls */
	WORK_LAUNCH_GRAPH,
	WORK_LAUNCH_COPY, /* or a memset */
	WORK_KERNEL,	  /* what a device did */
	WORK_COPY_TO_DEVICE,
	WORK_COPY_TO_HOST,
	WORK_COPY,
	WORK_MEMSET,
	WORK_KINDS,

	SLOT_CLOCK = 64, /* work.start_ns is CUPTI's clock at work.end_ns */
	SLOT_NAME,	 /* a piece of a kernel's name */
	SLOT_DEVICE,	 /* a piece of "BUS-ID NAME" */
};

/* A launch has a thread, and its time in start_ns. Device work has the rest, on CUPTI's clock. */
struct gpu_work {
	uint32_t kind, correlation, thread, device, stream;
	uint32_t name;	 /* from 1, or 0 if it has none */
	uint64_t amount; /* a kernel's grid width, or bytes */
	int64_t start_ns, end_ns;
};

struct agent_slot {
	_Atomic uint64_t sequence; /* its index plus one, once it is written */
	union {
		struct gpu_work work;
		/* A text runs on through the next slots, to one that holds a NUL. */
		struct {
			uint32_t kind, id;
			char bytes[AGENT_SLOT_TEXT_BYTES];
		} text;
	};
};

enum agent_state {
	AGENT_WAITING = 1, /* for the process to start CUDA */
	AGENT_TRACING,
	/* The rest end a session. */
	AGENT_STOPPED,
	AGENT_LAPSED,
	AGENT_NO_CUPTI,
	AGENT_TAKEN,   /* another profiler has CUPTI */
	AGENT_REFUSED, /* see error */
	AGENT_OVERRUN, /* CUPTI kept all the buffers that it may have */
};

struct agent_memory {
	/* ttft writes these. It asks for a session with a new number. */
	_Atomic uint32_t session, stopped_session;
	_Atomic uint32_t bell; /* a futex, rung after either has changed */
	_Atomic uint32_t heartbeat;

	/* The agent writes these. All but forks are of the session that it has served. */
	_Alignas(64) _Atomic uint32_t served, state;
	uint32_t error, cupti_version;
	uint32_t starts;		/* of CUPTI, in the life of the process */
	uint32_t had_user;		/* the buffers were another profiler's before the first */
	int64_t started_ns, stopped_ns; /* or 0 */
	_Atomic uint32_t forks;
	_Atomic uint64_t dropped;

	_Alignas(64) _Atomic uint64_t head; /* the next slot to write */
	_Alignas(64) _Atomic uint64_t tail; /* the next to read */
	_Alignas(4096) struct agent_slot slots[AGENT_SLOTS];
};

static inline void agent_wake(struct agent_memory *memory)
{
	memory->bell++;
	syscall(SYS_futex, &memory->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}
