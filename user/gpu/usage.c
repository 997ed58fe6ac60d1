/* Keeps a run's tables of kernels and devices. */
#include "gpu/usage.h"

#include <stdlib.h>
#include <utlist.h>

#define OTHER_KERNELS "[other kernels]"

struct kernel *usage_kernel(struct gpu_usage *usage, const char *name)
{
	struct kernel *kernel;

	HASH_FIND_STR(usage->kernels, name, kernel);
	if (!kernel && HASH_COUNT(usage->kernels) >= MAX_KERNELS) {
		name = OTHER_KERNELS;
		HASH_FIND_STR(usage->kernels, name, kernel);
	}
	if (kernel)
		return kernel;

	size_t size = strlen(name) + 1;

	kernel = xzalloc(sizeof(*kernel) + size);
	memcpy(kernel->name, name, size);
	kernel->stage = strcmp(name, GRAPH_NAME) ? kernel_stage_of(name) : KERNEL_MODEL;
	HASH_ADD_STR(usage->kernels, name, kernel);
	return kernel;
}

struct gpu_device *usage_add_device(struct gpu_usage *usage)
{
	struct gpu_device *device = xzalloc(sizeof(*device));

	LL_APPEND(usage->devices, device);
	return device;
}

void usage_free(struct gpu_usage *usage)
{
	struct gpu_device *device, *next_device;

	FOR_EACH_REMOVED (kernel, usage->kernels)
		free(kernel);
	LL_FOREACH_SAFE (usage->devices, device, next_device) {
		free(device->name);
		free(device->bus_id);
		free(device);
	}
}
