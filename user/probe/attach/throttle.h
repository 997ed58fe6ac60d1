/* Watches the CPU limits of a server's cgroup, and of those above it. */
#pragma once

#include "capture/event.h"

#define MAX_CPU_LIMITS 4

/* All zeros watches nothing. */
struct throttle {
	size_t count;
	struct cpu_limit {
		int fd; /* of its cpu.stat */
		int64_t quota_ns, period_ns, periods, throttled_ns;
	} limits[MAX_CPU_LIMITS];
	int pid;
	int64_t found_ns, read_ns;
};

/* Sends an event if it has been throttled since the last look. It looks ten times a second. */
void throttle_poll(struct throttle *throttle, int pid, const struct event_sink *sink,
		   int64_t now_ns);
void throttle_close(struct throttle *throttle);
