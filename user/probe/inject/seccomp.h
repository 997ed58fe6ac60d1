/* Asks a thread's seccomp filters what they would do, without making it find out. */
#pragma once

#include "base/base.h"

bool seccomp_is_filtered(int thread);
/* That takes CAP_SYS_ADMIN, and no filter on ttft itself. */
bool seccomp_may_read_filters(void);
/*
 * The thread must be filtered, and stopped under our ptrace. True if none of those system calls,
 * with zero arguments, would kill it or raise a signal, and the first would not even fail.
 */
bool seccomp_tolerates(int thread, uint32_t architecture, const int *calls, size_t count);
