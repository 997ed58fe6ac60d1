/* Helpers for threads. */
#pragma once

#include <pthread.h>

#include "base/base.h"

/* The thread leaves all signals to the main thread. Returns 0 or a negative errno, and logs none.
 */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);
/* That long from now, on CLOCK_MONOTONIC, for pthread_cond_clockwait(). */
struct timespec thread_deadline(int64_t after_ns);
