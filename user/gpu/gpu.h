/* Pairs each process's passes with the engine's steps, in order, and pays them into accounts. */
#pragma once

#include "gpu/usage.h"
#include "timeline/jobs.h"

#define MAX_GPU_PROCESSES 256
/* Records that are held in all, once for their order and once for their step. */
#define MAX_GPU_WORKS ((size_t)1024 * 1024)

struct gpu;

struct gpu *gpu_new(struct jobs *jobs, struct gpu_usage *usage);
void gpu_free(struct gpu *gpu);
/* Takes an event from EVENT_GPU_STATE on. */
void gpu_take(struct gpu *gpu, const struct event *event);
/* Tells that steps up to that time may have been lost. Each would leave its pass to the next. */
void gpu_miss_steps(struct gpu *gpu, int64_t time_ns);
/*
 * Settles the steps for which all is in, or with INT64_MAX all of them. Returns a time before which
 * no step is left to settle.
 */
int64_t gpu_advance(struct gpu *gpu, int64_t now_ns);
