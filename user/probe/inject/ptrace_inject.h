/*
 * Makes a thread of another process call one function, as if a signal had come and that were its
 * handler. One register write commits it, and the thread finds its own way back, so ttft may die
 * at any moment.
 */
#pragma once

#include "probe/libraries.h"

/* In the status of a thread that has one. */
#define SHADOW_STACK_STATUS "\nx86_Thread_features:\tshstk"

/*
 * Starts function(text, number) on a thread that is waiting in poll, epoll, select or a sleep, and
 * so holds none of glibc's locks. It does not wait for the call. Returns 0, or:
 *   -EAGAIN   no thread was at such a point just now
 *   -EPERM    ptrace is refused, or someone else is using it
 *   -EACCES   a seccomp filter might kill the process for loading a library
 *   -ENOTSUP  the processor, the C library or a shadow stack rules it out
 */
int ptrace_inject(int pid, const struct library *libc, uint64_t function, const char *text,
		  uint64_t number);

/* These only read /proc. */
bool ptrace_inject_is_allowed(int pid);
bool ptrace_inject_has_waiting_thread(int pid);
