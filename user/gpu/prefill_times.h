/*
 * On an engine that hides some of its steps, passes cannot be paired with steps and shared out. But
 * a prompt's own two stamps still show which passes began and ended it.
 */
#pragma once

#include "gpu/shares.h"

/* Fills in when its account started and was prefilled, if each of those processes shows it. */
void prefill_times_find(const struct span *span, const struct process_pass *process_passes,
			size_t count, bool is_sync);
