/*
 * Finds when a prefill began and ended on the GPU, for an engine that does not report every step.
 * Passes then cannot be paired with steps, nor their time shared out. But the engine still stamps
 * when it scheduled the prompt and when it had the first token, and the passes between those two
 * stamps are the prefill.
 */
#pragma once

#include "gpu/shares.h"

/* Sets both times in the span's gpu_time, but only if every process shows them. */
void prefill_times_find(const struct span *span, const struct process_pass *process_passes,
			size_t count, bool is_sync);
