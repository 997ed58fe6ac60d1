/* Detects CPU throttling by the limits of a server's cgroup and of the cgroups above it. */
#pragma once

#include "capture/event.h"

#define MAX_CPU_LIMITS 4

/* A zeroed struct is ready for throttle_poll(). */
struct throttle {
	size_t count;
	struct cpu_limit {
		int fd; /* the cgroup's cpu.stat */
		int64_t quota_ns, period_ns, periods, throttled_ns;
	} limits[MAX_CPU_LIMITS];
	int pid;
	int64_t found_ns, read_ns;
};

/* Sends an event if the process was throttled since the last check. Checks every 100 ms. */
void throttle_poll(struct throttle *throttle, int pid, const struct event_sink *sink,
		   int64_t now_ns);
void throttle_close(struct throttle *throttle);
