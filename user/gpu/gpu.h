/*
 * Attributes the time that GPUs were busy to requests. The work goes through four stages, and each
 * header explains its own:
 *
 *   launches.h  puts each process's CUPTI records into launch order, on the host's clock
 *   passes.h    cuts that work into passes: one forward pass and its sampling each
 *   pairing.h   pairs the passes with the steps that the engine reported
 *   shares.h    shares out a step's time among the jobs in its batch
 *
 * If an engine does not report every step, hidden_steps.h takes the place of pairing.h. A step
 * that no agent traced goes to iterations.h instead, if the engine has timed it.
 *
 * Results go to each job's struct gpu_time, and to the run's totals in usage.h. GPU records come
 * late, so the timeline holds a request's record back until gpu_advance() has passed its steps.
 */
#pragma once

#include "gpu/usage.h"
#include "timeline/jobs.h"

struct gpu;

/* `batches` are those of `jobs`. They are changed only through the functions of batches.h. */
struct gpu *gpu_new(const struct jobs *jobs, struct batches *batches, struct gpu_usage *usage);
void gpu_free(struct gpu *gpu);
/* Takes any EVENT_GPU_* event, or a timed iteration. */
void gpu_take(struct gpu *gpu, const struct event *event);
/*
 * Steps up to that time may have been lost. This marks a gap, so that a lost step's pass is not
 * paired with the next step.
 */
void gpu_miss_steps(struct gpu *gpu, int64_t time_ns);
/*
 * Attributes each step whose records and batch are complete, or with INT64_MAX every step. Returns
 * a time before which no step is left to attribute.
 */
int64_t gpu_advance(struct gpu *gpu, int64_t now_ns);
