/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Everything that profile.bpf.c and user space share. */
#pragma once

#include "bpf/python.h"

#define MAX_SAMPLED_THREADS 32768
#define MAX_PYTHON_PROCESSES 4096
#define SAMPLE_RING_BYTES (16 << 20)
#define STACK_PAGE_BYTES 4096
#define MAX_STACK_PAGES 16
#define TASK_NAME_BYTES 16
/* The end of a sleep is reported if the sleep lasted this long. */
#define LONG_SLEEP_NS 20000000

struct sampler_settings {
	__u32 pid_namespace; /* inode of ttft's pid namespace */
};

/* Where a thread last left its CPU to sleep. */
struct sleep {
	__u64 from_ns;	 /* 0 if it is known to have woken since */
	__u64 waited_ns; /* its run-queue time until then */
	__u64 pc, sp, fp;
	__u64 argument; /* the first of its system call */
	__u64 thread_pointer;
	__u64 is_stopped; /* by a signal or a debugger */
};

/* A thread gets an entry in the threads map once it is known to have the perf events. */
struct thread_state {
	__u64 waited_ns; /* its run-queue time that has been reported so far */
	__u64 runs;	 /* how often it had been given a CPU */
	__u64 python_state;
	__u32 pid, unused;
	struct sleep sleep;
};

enum sample_kind {
	SAMPLE_IN_USER,
	SAMPLE_IN_KERNEL,
	SAMPLE_WAIT,  /* time spent on a run queue */
	SAMPLE_WOKEN, /* a long sleep has ended; or, with no length, the thread is new */
	/* User space makes these three, for a thread that is asleep. */
	SAMPLE_BLOCKED,
	SAMPLE_BLOCKED_ON_GIL,
	SAMPLE_STOPPED,
};

struct sample {
	__u64 time_ns; /* for a wait or a sleep, when it ended */
	__u64 length_ns;
	__u64 image; /* changes at an exec, and when the pid is reused; 0 if unknown */
	__u32 kind;
	__u32 pid, thread, parent;
	char process_name[TASK_NAME_BYTES], thread_name[TASK_NAME_BYTES];
};

/* Any kind of sample but SAMPLE_WAIT and SAMPLE_WOKEN is the head of one of these. */
struct stack_sample {
	struct sample head;
	__u64 pc, sp, fp;
	__u64 stack_start, stack_bytes;
	struct python_stack python;
	char stack[]; /* which can contain prompts */
};
