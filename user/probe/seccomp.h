/* Asks a thread's seccomp filters what they would do, without making it find out. */
#pragma once

#include "base/base.h"

/*
 * The thread must be filtered, and stopped under our ptrace. True if none of those system calls,
 * with zero arguments, would kill it or raise a signal, and the first would not even fail.
 * Reading filters takes CAP_SYS_ADMIN.
 */
bool seccomp_tolerates(int thread, uint32_t architecture, const int *calls, size_t count);
