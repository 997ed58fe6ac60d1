/* Starts threads that leave all signals to the main thread. */
#pragma once

#include <pthread.h>

/* Returns 0 or a negative errno, which is not logged. */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);
