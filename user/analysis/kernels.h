/* Which kernels took a run's GPU time, by phase. */
#pragma once

#include "gpu/usage.h"

/* The phases, and then the time that is in none of them. */
#define GPU_SHARES (PHASES + 1)
extern const char *const gpu_share_names[GPU_SHARES];

#define KERNEL_NAME_BYTES 1024

struct top_kernel {
	const struct kernel *kernel;
	double ns, share;
};

/* Lists the kernels that took longest in that share, and returns how many. */
size_t top_kernels(const struct gpu_usage *usage, size_t share, struct top_kernel *top,
		   size_t most);
double device_share_ns(const struct gpu_device *device, size_t share);
/* The kernel's name, demangled, without its parameters, and cut to fit. Returns `to`. */
char *kernel_title(char to[KERNEL_NAME_BYTES], const struct kernel *kernel);
