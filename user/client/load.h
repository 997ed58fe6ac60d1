/*
 * Sends the load of ttft bench.
 *
 * Prompts are random words, but lengths are asked for in tokens. So two short requests first
 * measure the tokens per word and the tokens that the chat template adds, by the server's own
 * count. Then, for each length:
 * 1. up to three requests refine the number of words;
 * 2. the warm-up requests are sent, and get no record;
 * 3. the measured requests are sent. A closed loop keeps a fixed number in flight. An open loop
 *    starts them at Poisson arrival times, whatever the server does.
 *
 * A replay is calibrated and warmed up in the same way, but its prompts are token ids if the server
 * takes those. It then sends the primer, and each request at its own time: see replay/workload.h.
 */
#pragma once

#include "client/prompts.h"
#include "client/transfers.h"

#define MAX_PLANNED_LENGTHS 32

struct plan {
	struct load load;
	/* In tokens. With a prompt file there is one length, which is UNKNOWN. */
	int64_t lengths[MAX_PLANNED_LENGTHS];
	size_t length_count;
	int64_t requests, max_tokens; /* requests is for each length */
	/* If this has requests, they are sent, and the lengths above are not used. */
	struct replay_workload replay;
};

struct progress {
	const char *stage;
	int64_t ended, total;
};

struct load_hooks {
	struct event_sink sink;
	/* Called on every tick, after all events before now_ns. Returning false stops the load. */
	bool (*tick)(void *context, const struct progress *progress, int64_t now_ns);
	void *context;
	int stop_fd;
};

/*
 * Sends one short request, and returns a logged error unless the reply is a stream. If the server
 * refuses prompts->form, this moves on to the next form.
 */
int load_check(const struct endpoint *endpoint, struct prompts *prompts);
/*
 * Returns a logged error if a length was refused or no request succeeded, and -ENODATA if nothing
 * was measured at all. Being stopped is not an error.
 */
int load_run(const struct plan *plan, const struct endpoint *endpoint, struct prompts *prompts,
	     const struct load_hooks *hooks);
