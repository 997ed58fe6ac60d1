/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Everything that profile.bpf.c and user space share. */
#pragma once

#include <linux/types.h>

#define MAX_SAMPLED_THREADS 32768
#define SAMPLE_RING_BYTES (16 << 20)
#define STACK_PAGE_BYTES 4096
#define MAX_STACK_PAGES 16
#define TASK_NAME_BYTES 16

struct sampler_settings {
	__u32 pid_namespace; /* inode of ttft's pid namespace */
};

/* A thread gets an entry in the threads map once it is known to have the perf events. */
struct thread_state {
	__u64 waited_ns; /* its run-queue time that has been reported so far */
	__u64 runs;
};

enum sample_kind { SAMPLE_IN_USER, SAMPLE_IN_KERNEL, SAMPLE_WAIT };

/*
 * A sample is followed by stack_bytes of the thread's stack, which can contain prompts. A
 * SAMPLE_WAIT, which is time spent on a run queue, has no stack.
 */
struct sample {
	__u64 time_ns; /* for a wait, when it ended */
	__u64 waited_ns;
	__u64 image; /* changes at an exec, and when the pid is reused */
	__u64 pc, sp, fp;
	__u64 stack_start;
	__u32 stack_bytes;
	__u32 kind;
	__u32 pid, thread, parent, unused;
	char process_name[TASK_NAME_BYTES], thread_name[TASK_NAME_BYTES];
};
