/*
 * A GPU gives far more records than all else, so many are packed into one event. A launch's time
 * is the host's, and a device's times are CUPTI's, uncorrected.
 */
#pragma once

#include "capture/event.h"
#include "capture/varint.h"
#include "cupti/records.h"

/* Send a batch once it is this long. */
#define WORK_BATCH_BYTES (32 * KIB)

/* What the next record is written relative to. All zeros at the start of a batch. */
struct work_base {
	uint32_t correlation, thread;
	int64_t launch_ns, device_ns;
};

static inline bool work_is_launch(const struct gpu_work *work)
{
	return work->kind < WORK_KERNEL;
}

void work_pack(struct buffer *batch, struct work_base *base, const struct gpu_work *work);
/* False at the end, or with from->bad at damage. */
bool work_unpack(struct reader *from, struct work_base *base, struct gpu_work *work);
