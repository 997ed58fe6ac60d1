/* The mock libcuda.so.1. Each stream runs its operations in order, in no real time. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <cuda.h>
#include <cupti_driver_cbid.h>

#include "tests/fakes/gpu/mock.h"

#define DEVICES 2
#define STREAMS 8
#define LAUNCH_LATENCY_NS 5000
#define GAP_NS 1500

#define CALL(name) \
	{ \
#name, CUPTI_DRIVER_TRACE_CBID_##name \
	}
/* The agent does not listen to the last one. */
static const struct {
	const char *name;
	uint32_t id;
} calls[] = {
	CALL(cuLaunchKernel),	       CALL(cuLaunchKernelEx),	   CALL(cuLaunchKernel_ptsz),
	CALL(cuGraphLaunch),	       CALL(cuMemcpyHtoDAsync_v2), CALL(cuMemcpyDtoHAsync_v2),
	CALL(cuMemcpyPeerAsync),       CALL(cuMemsetD8Async),	   CALL(cuLaunchCooperativeKernel),
	CALL(cuStreamBeginCapture_v2), CALL(cuStreamEndCapture),   CALL(cuModuleUnload),
	CALL(cuDeviceGetCount),	       CALL(cuLaunchGridAsync),
};

void (*mock_observer)(uint32_t, uint32_t, const struct operation *, size_t);
static _Atomic pid_t initialised_in; /* a forked child cannot use what its parent began */
static int version = CUDA_VERSION;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t free_ns[DEVICES][STREAMS];
static uint32_t correlation = UINT32_MAX - 5000; /* so that it soon wraps */

void mock_set_version(int driver_version)
{
	version = driver_version;
}

bool mock_is_initialised(void)
{
	return initialised_in == getpid();
}

CUresult cuInit(unsigned int Flags)
{
	const char *path = getenv("CUDA_INJECTION64_PATH");
	void *library = path && !initialised_in ? dlopen(path, RTLD_NOW) : NULL;
	int (*entry)(void) = library ? dlsym(library, "InitializeInjection") : NULL;

	if (Flags || (library && (!entry || entry() != 1)))
		abort();
	initialised_in = initialised_in ?: getpid();
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
	*driverVersion = version;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	*count = DEVICES;
	if (mock_is_initialised())
		mock_launch("cuDeviceGetCount", NULL, 0);
	return mock_is_initialised() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
	snprintf(name, len, "Stand-in GPU");
	return dev < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
	snprintf(pciBusId, len, "0000:%02X:00.0", dev + 1);
	return CUDA_SUCCESS;
}

void mock_launch(const char *call, struct operation *operations, size_t count)
{
	int64_t ready_ns = mock_clock_ns(CLOCK_MONOTONIC) + LAUNCH_LATENCY_NS;
	size_t at = 0;

	while (strcmp(calls[at].name, call) != 0)
		if (++at == sizeof(calls) / sizeof(*calls))
			abort();
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < count; i++) {
		struct operation *next = &operations[i];
		int64_t *stream_ns = &free_ns[next->device][next->stream];

		next->start_ns = MAX(MAX(ready_ns, next->after_ns), *stream_ns + GAP_NS);
		*stream_ns = next->end_ns = next->start_ns + next->duration_ns;
	}

	/* Other calls take ids too. */
	uint32_t id = correlation += 3;

	pthread_mutex_unlock(&lock);
	if (mock_observer)
		mock_observer(calls[at].id, id, operations, count);
}
