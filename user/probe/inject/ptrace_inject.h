/*
 * ptrace injection: makes a thread of another process call one function, such as dlopen().
 *
 * The call is made to look like a signal handler:
 *   1. Find a thread that is waiting in poll, epoll, select or a sleep, and stop it with ptrace.
 *      Such a thread holds none of glibc's locks.
 *   2. Check that the thread has room on its stack, has no shadow stack, and has no seccomp filter
 *      that would kill it.
 *   3. Write a signal frame below its stack pointer. The frame holds all of its registers, set to
 *      repeat the interrupted wait. The return address is glibc's rt_sigreturn trampoline.
 *   4. Point its registers at the function, and detach.
 *
 * When the function returns, rt_sigreturn restores the thread with no help from ttft. Only step 4
 * changes what the thread does, in a single register write, so ttft can die at any moment without
 * harming the process. Only x86-64 is supported.
 */
#pragma once

#include "probe/libraries.h"

/* /proc/PID/status contains this if the thread has a shadow stack. */
#define SHADOW_STACK_STATUS "\nx86_Thread_features:\tshstk"

/*
 * Starts function(text, number) in the process, and does not wait for the call. Returns 0, or:
 *   -EAGAIN   no thread is in a suitable wait just now
 *   -EPERM    ptrace is refused, or a debugger is using it
 *   -EACCES   a seccomp filter might kill the process for loading a library
 *   -ENOTSUP  the processor, the C library or a shadow stack rules injection out
 */
int ptrace_inject(int pid, const struct library *libc, uint64_t function, const char *text,
		  uint64_t number);

/* These only read /proc, and stop no thread. */
bool ptrace_inject_can_see_waits(void); /* if not, no process can be injected into */
bool ptrace_inject_is_allowed(int pid);
bool ptrace_inject_has_waiting_thread(int pid);
