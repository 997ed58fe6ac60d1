/* Keeps the probes, uprobes and GPU agents on a server as it starts and as it grows. */
#pragma once

#include "probe/inject/agents.h"
#include "probe/attach/ciphers.h"
#include "probe/profile/profiler.h"
#include "probe/attach/throttle.h"
#include "probe/attach/uprobes.h"

struct follower_options {
	int port; /* the one to show, or 0 */
	bool no_uprobes, profile;
	bool is_launched;      /* its root has yet to run the server */
	bool preloaded;	       /* CUDA will load the GPU agent there */
	int64_t gpu_window_ns; /* or 0 */
};

struct follower_sinks {
	struct event_sink events;
	struct caller_sink callers;
};

struct follower {
	struct target target;
	bool has_exited;	 /* its root had, by the last poll */
	struct ciphers *ciphers; /* NULL with --probes none or --no-uprobes */
	struct agents *agents;	 /* NULL without --gpu */

	int exit_fd; /* -1 if the kernel gives none */
	struct event_sink sink;
	struct tracer *tracer;
	struct uprobes *uprobes;
	struct profiler *profiler;
	struct throttle throttle;
	bool is_up;	   /* no port will come to show that the server has started */
	bool is_settled;   /* it has been looked at since its first request */
	bool has_newcomer; /* a process born since the last scan is serving */
	bool is_launched;
	int64_t scanned_ns, look_due_ns, first_request_ns;
	struct buffer engine_pids; /* int: its processes that had a role at the last look */
	struct buffer handed_over; /* int: the other servers that have their own follower */
};

/* NULL if root has exited. */
struct follower *follower_new(int root, uint32_t tag);
/*
 * Makes the probes live on it, and describes it as of start_ns. tracer may be NULL. Returns whether
 * it has begun to start GPU agents: a server's own start-up is left alone.
 */
bool follower_start(struct follower *follower, const struct follower_options *options,
		    struct tracer *tracer, struct follower_sinks sinks, int64_t start_ns);
/* Before its tracer is freed. It takes NULL. */
void follower_free(struct follower *follower);

/* Sends what does not come through the ring. */
void follower_poll(struct follower *follower);
/* That process has taken a request, and the server took its first at first_ns. */
void follower_take_request(struct follower *follower, int pid, int64_t first_ns);
void follower_scan_if_due(struct follower *follower, int64_t now_ns);
/* Another server under its root that needs a follower of its own, or 0. */
int follower_other_server(const struct follower *follower);
/* That server is not given again. */
void follower_hand_over(struct follower *follower, int pid);
