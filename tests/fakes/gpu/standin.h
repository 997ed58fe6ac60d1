/* A GPU that does no work, and only keeps time. tests/fakes/engine_plugin/ttft_standin/gpu.py
 * drives it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum operation_kind { KERNEL, COPY_TO_DEVICE, COPY_TO_HOST, MEMSET, COPY_TO_PEER };

struct operation {
	int32_t kind, device, stream, amount;
	const char *name; /* must last for ever */
	int64_t after_ns, duration_ns;
	int64_t start_ns, end_ns; /* filled in by the launch, on CLOCK_MONOTONIC */
};

/* Queues work as that driver call would. A graph is several operations. */
void standin_launch(const char *call, struct operation *operations, size_t count);
void standin_set_version(int driver_version);
bool standin_is_initialised(void);

/* The stand-in CUPTI sets this, and then sees each launch. */
extern void (*standin_observer)(uint32_t callback_id, uint32_t correlation,
				const struct operation *operations, size_t count);

/* Makes the stand-in CUPTI misbehave as the real one can. See the table in cupti.c. */
void standin_fault(const char *name);

static inline int64_t standin_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
