/* Starts threads, and dates their waits. */
#include "base/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
	sigset_t all, before;

	/* The new thread inherits this mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);

	int error = -pthread_create(thread, NULL, run, context);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}

struct timespec thread_deadline(int64_t after_ns)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	after_ns = MAX(after_ns, 0) + now.tv_nsec;
	return (struct timespec){ now.tv_sec + after_ns / NS_PER_S, after_ns % NS_PER_S };
}
