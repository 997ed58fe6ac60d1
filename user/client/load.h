/* The course of ttft bench: for each prompt length, calibration, warm-up and then the load. */
#pragma once

#include "client/prompts.h"
#include "client/transfers.h"

#define MAX_PLANNED_LENGTHS 32

struct plan {
	struct load load;
	int64_t lengths[MAX_PLANNED_LENGTHS]; /* in tokens; one UNKNOWN if the prompts are a file's
					       */
	size_t length_count;
	int64_t requests, max_tokens; /* for each length */
};

struct progress {
	const char *stage;
	int64_t ended, total;
};

struct load_hooks {
	struct event_sink sink;
	/* Called often, once all events before now_ns have been sent. False stops the load. */
	bool (*tick)(void *context, const struct progress *progress, int64_t now_ns);
	void *context;
	int stop_fd;
};

/* Sends one short request, and gives a logged error unless a stream comes back. */
int load_check(const struct endpoint *endpoint, struct prompts *prompts);
/*
 * Gives a logged error if a length was refused, or no request succeeded. It is -ENODATA if nothing
 * was measured at all. Being stopped is no error.
 */
int load_run(const struct plan *plan, const struct endpoint *endpoint, struct prompts *prompts,
	     const struct load_hooks *hooks);
