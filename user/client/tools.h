/* Reads other load generators' result files as client records. Errors are logged. */
#pragma once

#include "timeline/record.h"

#define TOOL_NAMES "vllm bench serve, AIPerf or GuideLLM"

struct tool {
	const char *name;
	const char *caveat;    /* how the tool's TTFT differs from ttft's */
	const char *hint;      /* how to make the tool save each request */
	bool numbers_requests; /* its request ids are a prefix and the index in the file */
};

/*
 * The record is valid only during the call. run tells apart the runs in one file. start_us is on
 * the tool's own clock, or UNKNOWN.
 */
typedef void sighting_handler(void *context, const struct record *record, int run,
			      int64_t start_us);

/* name is what messages call the file. Sets *tool to the tool that wrote the file. */
int tools_read(const char *path, const char *name, sighting_handler *handler, void *context,
	       const struct tool **tool);
