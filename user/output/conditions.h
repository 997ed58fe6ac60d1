/* The conditions of a run, such as its model, hardware and load, each as a short text. */
#pragma once

#include "output/output.h"

#define CONDITION_BYTES 80

enum condition_kind {
	CONDITION_MODEL,
	CONDITION_ENGINE,
	CONDITION_PARALLELISM,
	CONDITION_CPU,
	CONDITION_GPU,
	CONDITION_WARM_UP,
	CONDITION_PROMPTS,
	CONDITION_OUTPUTS,
	CONDITION_CACHE,
	CONDITION_ARRIVALS,
	CONDITION_CONCURRENCY,
	CONDITIONS
};

extern const char *const condition_names[CONDITIONS];

/* Returns to, which is safe to print, or NULL if the condition is unknown. */
const char *condition_text(char to[CONDITION_BYTES], enum condition_kind kind,
			   const struct run *run, const struct workload *workload);
/* Such as "ENGINE 0.10.2 (pid 7, port 8000, 2 processes)". Returns to. */
char *describe_server(char *to, size_t capacity, const struct run *run);
