/* Functions that estimate what each cause cost one request. The table in causes.c calls them. */
#pragma once

#include <string.h>

#include "diagnose/blame.h"
#include "timeline/request_context.h"

/*
 * Reads the record and record->context. Sets the cost and the evidence in `blames` for its own
 * causes, and leaves the others alone. Each blame starts with a cost of 0 and unknown figures.
 */
typedef void measure_function(const struct record *record, struct blame blames[CAUSES]);

/* queue.c. Five causes compete for the wait in the engine's queue: see queue.h. */
measure_function measure_queue;

/* slow_steps.c. It measures every cause that slow_runs.h lists, so it runs after the host's. */
measure_function measure_slow_steps;

/* engine.c */
measure_function measure_deferred;
measure_function measure_gpu_idle;
measure_function measure_small_chunks;

/* host.c */
measure_function measure_compiling;
measure_function measure_throttling;
int64_t cpu_limit_percent_of(const struct interval *throttle);

/* front_end.c */
measure_function measure_front_end; /* both CAUSE_FRONT_END_STALL and CAUSE_FRONT_END_BUSY */
measure_function measure_preprocess;
measure_function measure_withheld;
measure_function measure_nagle;

/* A duration of the record, or 0 if it is unknown. */
static inline int64_t field_ns(const struct record *record, enum field field)
{
	return MAX(record->number[field], 0) * NS_PER_US;
}

static inline void blame_set_name(struct blame *blame, const char *name)
{
	memccpy(blame->name, name, '\0', sizeof(blame->name) - 1);
}
