/* What the GPUs did in a whole run. Time that is in no phase is unattributed. */
#pragma once

#include "base/table.h"
#include "cupti/records.h"
#include "engine/kernels.h"
#include "timeline/batches.h"
#include "timeline/watcher.h"

#define MAX_KERNELS 16384

/* Copies, memsets and whole graphs count as kernels, with names in square brackets. */
#define GRAPH_NAME "[CUDA graph]"

struct kernel {
	enum kernel_stage stage;
	int64_t calls, total_ns; /* summed, even where other work overlapped */
	double phase_ns[PHASES];
	UT_hash_handle hh;
	char name[]; /* as CUPTI gave it */
};

/* One process's use of one GPU. Overlapping work counts once. */
struct gpu_device {
	int64_t pid, rank, index, cupti_version;
	char *name, *bus_id;
	int64_t first_ns, last_ns; /* from its first work to the end of its tracing */
	int64_t records, busy_ns;
	double phase_ns[PHASES];
	struct gpu_device *next;
};

/* All zeros is empty. */
struct gpu_usage {
	struct gpu_device *devices; /* a device with no records was not used */
	struct kernel *kernels;
	int64_t steps, steps_attributed; /* counts of the steps that were traced */
	int64_t lost;			 /* records dropped, missing, late or with no times */
	struct watcher watcher;
};

/* Finds or adds the kernel. Past MAX_KERNELS, all new names share one entry. */
struct kernel *usage_kernel(struct gpu_usage *usage, const char *name);
struct gpu_device *usage_add_device(struct gpu_usage *usage);
void usage_free(struct gpu_usage *usage);
