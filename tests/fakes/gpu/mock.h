/* A mock GPU, which does no work and only keeps time. ttft_mock/cuda.py drives it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum operation_kind { KERNEL, COPY_TO_DEVICE, COPY_TO_HOST, MEMSET, COPY_TO_PEER, WHOLE_GRAPH };

struct operation {
	int32_t kind, device, stream, amount;
	const char *name; /* must last for ever */
	int64_t after_ns, duration_ns;
	int64_t start_ns, end_ns; /* filled in by the launch, on CLOCK_MONOTONIC */
};

/* Queues work as that driver call would. A graph has many operations, and some calls none. */
void mock_launch(const char *call, struct operation *operations, size_t count);
void mock_set_version(int driver_version);
bool mock_is_initialised(void);

/* The mock CUPTI sets this, and then sees each call. */
extern void (*mock_observer)(uint32_t callback_id, uint32_t correlation,
			     const struct operation *operations, size_t count);

/* Makes the mock CUPTI misbehave as the real one can. See the table in cupti.c. */
void mock_fault(const char *name);

/* The mock of PyTorch's profiler, in kineto.c. Stopping returns how many GPU records it got. */
void mock_profiler_start(void);
int mock_profiler_stop(void);

static inline int64_t mock_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
