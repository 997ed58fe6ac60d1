/* Keeps the probes, uprobes and GPU agents on a server as it starts and as it grows. */
#pragma once

#include "probe/agents.h"
#include "probe/ciphers.h"
#include "probe/profiler.h"
#include "probe/throttle.h"
#include "probe/uprobes.h"

/* Its owner sets the first seven, which it frees too, and leaves the rest zero. */
struct follower {
	struct target target;
	struct event_sink sink;
	struct tracer *tracer;	   /* NULL with --probes none */
	struct uprobes *uprobes;   /* NULL then too, and with --no-uprobes */
	struct ciphers *ciphers;   /* the same */
	struct agents *agents;	   /* NULL without --gpu */
	struct profiler *profiler; /* NULL without --profile */

	struct throttle throttle; /* its owner closes it */
	bool is_up;		  /* no port will come to show that the server has started */
	bool is_settled;	  /* it has been looked at since its first request */
	bool has_newcomer;	  /* a process born since the last scan is serving */
	int64_t scanned_ns, first_request_ns;
};

void follower_scan(struct follower *follower);
void follower_scan_if_due(struct follower *follower, int64_t now_ns);
/* Takes an EVENT_REQUEST. */
void follower_take_request(struct follower *follower, const struct event *request);
/* Sends what the last scan found. */
void follower_describe(const struct follower *follower, int64_t time_ns);
/* Whether a scan now would start agents. A server's start-up is left alone. */
bool follower_wants_agents(const struct follower *follower);
