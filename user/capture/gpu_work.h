/*
 * Packs many GPU launches and activities into one EVENT_GPU_WORK, since they far outnumber all
 * other events. A launch's time is the host's, and a device's times are CUPTI's, uncorrected.
 */
#pragma once

#include "capture/event.h"
#include "capture/varint.h"
#include "cupti/records.h"

/* Send a batch once it is this long. */
#define WORK_BATCH_BYTES (32 * KIB)

/* The previous values, from which the next item is written as differences. Zeros in a new batch. */
struct work_base {
	uint32_t correlation, thread;
	int64_t launch_ns, device_ns;
};

static inline bool work_is_launch(const struct gpu_work *work)
{
	return work->kind < WORK_KERNEL;
}

void work_pack(struct buffer *batch, struct work_base *base, const struct gpu_work *work);
/* Returns false at the end of the batch, or at damage, which also sets from->bad. */
bool work_unpack(struct reader *from, struct work_base *base, struct gpu_work *work);
