/*
 * A follower keeps one server traced while the server starts up and spawns processes. It lives in
 * the privileged helper.
 *
 * It scans the server's process tree, and passes the result to each kind of probe: the BPF
 * programs, the uprobes, the profiler and the GPU agents. A scan reads all of /proc, so it runs
 * only:
 *   - twice a second until the server listens, and again at the first request;
 *   - when a new process of an engine or a router appears, or an unknown process takes a request;
 *   - when a router's child opens its port, which is before it loads its model;
 *   - every few seconds while --gpu may still find a process that needs an agent.
 */
#pragma once

#include "probe/attach/ciphers.h"
#include "probe/attach/throttle.h"
#include "probe/attach/uprobes.h"
#include "probe/inject/agents.h"
#include "probe/profile/profiler.h"

struct follower_options {
	int port; /* the port that the user named, or 0 */
	bool no_uprobes, profile;
	bool is_launched; /* by 'ttft run': the root has not started the server yet */
	bool preloaded;	  /* CUDA will load the GPU agent, so it is not injected */
	struct gpu_options gpu;
};

struct follower_sinks {
	struct event_sink events;
	struct caller_sink callers;
};

struct follower {
	struct target target;
	bool has_exited;	 /* the root process had exited at the last poll */
	struct ciphers *ciphers; /* NULL with --probes none or --no-uprobes */
	struct agents *agents;	 /* NULL without --gpu, and for a router */
	bool agents_start_early; /* as soon as CUDA loads them, and not once the server listens */

	int exit_fd; /* the root's pidfd, or -1 */
	struct event_sink sink;
	struct tracer *tracer;
	struct uprobes *uprobes;
	struct profiler *profiler;
	struct throttle throttle;
	bool is_up;	 /* assume that the server has started, without waiting for a port */
	bool is_settled; /* it has been scanned since its first request */
	bool has_unscanned_process; /* a process newer than the last scan has taken a request */
	bool is_launched;
	int64_t scanned_ns, check_due_ns, first_request_ns;
	struct buffer known_pids;  /* int: the processes of engines and routers at the last check */
	struct buffer handed_over; /* int: other servers that now have their own follower */
};

/* Returns NULL if root has exited. */
struct follower *follower_new(int root, uint32_t tag);
/*
 * Starts tracing, and sends an EVENT_SERVER dated start_ns. tracer may be NULL. Returns whether GPU
 * agents are being loaded, which is put off while a server is still starting.
 */
bool follower_start(struct follower *follower, const struct follower_options *options,
		    struct tracer *tracer, struct follower_sinks sinks, int64_t start_ns);
/* Call it before freeing the tracer. It may send the profiler's last events. Accepts NULL. */
void follower_free(struct follower *follower);

/* Sends the events that do not come through the ring: GPU work, stack samples and throttling. */
void follower_poll(struct follower *follower);
/* Notes that pid has taken a request. first_ns is when the server took its first. */
void follower_take_request(struct follower *follower, int pid, int64_t first_ns);
void follower_scan_if_due(struct follower *follower, int64_t now_ns);
void follower_scan_now(struct follower *follower);
/* The pid of another server under this root that needs its own follower, or 0. */
int follower_other_server(const struct follower *follower);
/* Stops follower_other_server() from returning pid. */
void follower_hand_over(struct follower *follower, int pid);
