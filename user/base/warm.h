/*
 * Fetches a stream's state into the processor's cache just before its next token needs it.
 *
 * With thousands of streams, that state has left the cache between two tokens, and each pointer on
 * the way to it is one more wait for memory. But an engine serves its streams in much the same
 * order at each step. So this logs the objects that were used, and at each use prefetches what came
 * a little later the last time. It changes no result, and a prefetch of freed memory is harmless.
 */
#pragma once

#include "base/base.h"

struct warm_log;

/* NULL until warm_start(). Only one thread may use it. */
extern struct warm_log *warm_log;

void warm_start(void);
void warm_log_use(const void *object, size_t size);

/* Notes that the object is about to be used. */
static inline void warm_use(const void *object, size_t size)
{
	if (warm_log)
		warm_log_use(object, size);
}
