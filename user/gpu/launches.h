/*
 * Puts one process's GPU work back into the order in which it was launched.
 *
 * The agent reports a launch at once, with its thread and time. CUPTI's records of what the launch
 * ran on the device come later and in any order, and a graph launch has one for each node, or one
 * for the whole graph. A correlation id ties them together, and the ids rise in launch order. So
 * launches are held in a list sorted by id, and the oldest is released once no more of its records
 * can be expected. Its records are then put on the host's clock, counted in the totals, and handed
 * to passes.h.
 *
 * A record that is missing, too late or has impossible times marks a gap in the process. No step
 * that overlaps a gap is attributed.
 */
#pragma once

#include "gpu/process.h"

/* Takes an EVENT_GPU_WORK, which holds a batch of launches and records. */
void launches_take(struct gpu_process *process, const struct event *event);
/* Releases the launches that are complete, and more if over `work_limit` items are held. */
void launches_release(struct gpu_process *process, int64_t now_ns, size_t work_limit);
/* Everything that the process launched before this time has been released. */
int64_t launches_released_until_ns(const struct gpu_process *process);
void launches_free(struct gpu_process *process);
