/* The GPU agents of one server. What goes wrong becomes a note, and never stops the trace. */
#pragma once

#include "probe/discover/target.h"

struct agents_options {
	bool preloaded; /* CUDA loads them, so none is injected */
	int64_t window_ns;
	struct event_sink sink;
};

struct agents;

struct agents *agents_new(const struct agents_options *options);
void agents_free(struct agents *agents);

/* Starts an agent in each process that runs the model and has none yet. */
void agents_follow(struct agents *agents, const struct target *target);
/* Gives their events. The window runs from the first request, or if that is 0 the first launch. */
void agents_poll(struct agents *agents, int64_t first_request_ns);
/* Says, once the server should be using CUDA, if it is not. */
void agents_expect_some(struct agents *agents);
void agents_stop(struct agents *agents);

struct agents_census {
	size_t starting, tracing, failed;
	bool window_is_over;
	char device[128]; /* of one that is tracing */
};

struct agents_census agents_count(const struct agents *agents);
/* Whether it would get an agent, once it had loaded CUDA. */
bool agents_may_serve(const struct target *target, const struct member *member);
