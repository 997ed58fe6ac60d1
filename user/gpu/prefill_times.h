/*
 * Finds the passes of a prefill, for an engine that does not report every step. The engine still
 * stamps when it scheduled the prompt and when it had the first token, and the passes between those
 * two stamps are the prefill.
 */
#pragma once

#include "gpu/shares.h"

/* Sets the span's passes, and its job's start and end, but only if every process shows them. */
void prefill_times_find(struct span *span, const struct process_pass *process_passes, size_t count,
			bool is_sync);
