/* Predicts what a thread's seccomp filters would do, by reading and interpreting them. */
#pragma once

#include "base/base.h"

bool seccomp_is_filtered(int thread);
/* Reading filters needs CAP_SYS_ADMIN, and that ttft has no filter itself. */
bool seccomp_may_read_filters(void);
/*
 * True if none of the system calls, made with zero arguments, would kill the thread or raise a
 * signal, and calls[0] would not even fail. The thread must have a filter, and be stopped by our
 * ptrace.
 */
bool seccomp_tolerates(int thread, uint32_t architecture, const int *calls, size_t count);
