/* The result files of other load generators. Errors are logged. */
#pragma once

#include "timeline/record.h"

#define TOOL_NAMES "vllm bench serve, AIPerf or GuideLLM"

struct tool {
	const char *name;
	const char *caveat;    /* how its TTFT differs from ttft's */
	const char *hint;      /* how to make it write each request */
	bool numbers_requests; /* its request ids are a prefix and the place in its file */
};

/* The record lasts only for the call. A file can hold several runs. start_us is on the tool's own
 * clock, or UNKNOWN. */
typedef void sighting_handler(void *context, const struct record *record, int run,
			      int64_t start_us);

/* name stands for path in messages. */
int tools_read(const char *path, const char *name, sighting_handler *handler, void *context,
	       const struct tool **tool);
