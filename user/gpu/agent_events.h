/* Takes in the events of the CUPTI agent: its state, devices, kernel names, clock and GPU work. */
#pragma once

#include "gpu/process.h"

/* Takes any EVENT_GPU_* event of that process. */
void gpu_process_take(struct gpu_process *process, const struct event *event);
