/*
 * Divides a request's wait in the engine's queue among the causes that compete for it.
 *
 * Two causes each claim a part of the wait:
 * - long prompts, for the time in which a few much longer prompts were prefilled, unless the KV
 *   cache would have kept the request out anyway (long_prompts.c);
 * - abandoned work, for the share of the batch that ran after its clients had left (abandoned.c).
 *
 * The rest of the wait counts only if a limit kept the request out (binding.h). It goes to an
 * overloaded rank if another rank was lightly loaded, to the KV cache if that was full or jobs were
 * preempted, and otherwise to saturation (queue.c). A wait that no limit explains has no cause.
 *
 * To bound the cost, only the end of a very long wait is examined, and the result is extrapolated.
 */
#pragma once

#include "diagnose/measure/measure.h"

/* The steps that ended while the request waited. */
struct queue_steps {
	int64_t decode_steps;			/* how many only decoded */
	int64_t short_of_kv_ns;			/* the wait in steps that the KV cache limited */
	int64_t running, waiting, kv_usage_ppm; /* the highest of any step, or UNKNOWN */
	double running_ns;			/* the wait, times the jobs that ran meanwhile */
};

/* queue_steps.c */
struct queue_steps examine_queue_steps(const struct request_context *context);
/* Long prompts also slow a prefill that shares their steps. Returns only the cost in the queue. */
int64_t measure_long_prompts(const struct request_context *context, const struct record *record,
			     struct blame *blame);
void measure_abandoned(const struct request_context *context, const struct queue_steps *steps,
		       struct blame *blame);
