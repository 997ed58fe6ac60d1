/*
 * Finds incidents: the periods in which a server's waits were far above its usual.
 *
 * A request's wait is its TTFT, or how long it waited if it got no token. If it has no cause, its
 * own prefill does not count, since a long prompt is no incident.
 *
 * What is usual goes by time and not by requests, so that neither the crowd of an outage nor a tail
 * that is always there distorts it. The run is cut into windows of 1 to 10 s, and the usual is the
 * median of each window's longest wait. A flight recording is mostly of bad minutes, so there it is
 * their tenth percentile.
 *
 * A second is bad if a request that came in it waited four times the usual, and 250 ms more. Bad
 * seconds make one incident while each begins within two windows of the end of the waits before it.
 * Its cause is the one that cost its slow requests the most.
 *
 * Records may come in any order. To bound the memory, a long run's seconds are merged in pairs.
 */
#pragma once

#include "base/buffer.h"
#include "diagnose/causes.h"
#include "timeline/timeline.h"

#define MAX_INCIDENT_SERVERS 256

struct incident {
	const struct incident_server *server;
	int64_t from_ns,
		until_ns; /* Unix time: the first slow request came, and the last wait ended */
	int64_t requests, without_token; /* of those that waited 250 ms or more */
	int64_t longest_us;
	enum cause cause; /* or CAUSE_NONE */
	char worst_id[RECORD_ID_BYTES];
};

/* A server keeps its history across a restart, so it is known by its host, container and port. */
struct incident_server {
	char *host, *container;
	int64_t port;
	bool is_selective;
	int64_t usual_us;
	int64_t slot_ns;
	struct buffer slots;
};

/* All zeros is empty. */
struct incidents {
	struct buffer servers; /* struct incident_server * */
	struct buffer all;     /* struct incident, in order of time; from incidents_finish() */
};

void incidents_add(struct incidents *incidents, const struct record *record, const struct run *run);
void incidents_finish(struct incidents *incidents);
void incidents_free(struct incidents *incidents);
