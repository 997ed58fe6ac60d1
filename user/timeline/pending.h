/*
 * What a server has in hand at one moment. Records come only when requests end, so during an outage
 * this is all that shows the trouble.
 */
#pragma once

#include "timeline/record.h"

/* Where a request is while it waits for its first token. */
enum wait_stage {
	STAGE_SOCKET, /* the server has not read it */
	STAGE_FRONTEND,
	STAGE_ENGINE,
	STAGE_UPSTREAM, /* a proxy or a client has sent it on */
	STAGE_SERVER,	/* ttft does not see inside this server */
	WAIT_STAGES
};

/* As the metrics spell them. */
extern const char *const wait_stage_names[WAIT_STAGES];

struct pending {
	int64_t open;	 /* requests that have not ended */
	int64_t waiting; /* those that have no token yet */
	int64_t oldest_wait_ns;
	enum wait_stage stage;	/* of that wait */
	int64_t longest_gap_ns; /* since the last token of any open stream */
	int64_t first_ns;	/* when the oldest request with no record came, or else now */

	/* Each of these is UNKNOWN if the engine does not show it. The ranks are summed. */
	int64_t running, queued;
	int64_t kv_usage_ppm; /* of the fullest rank */
	int64_t silent_ns;    /* for how long it has had work, and given no output */
};

struct jobs;
struct request;

/* open is the table of open requests. */
struct pending pending_of(const struct request *open, const struct jobs *jobs);
/* Adds requests that lie unread in their sockets, the oldest for that long. */
void pending_add_unread(struct pending *pending, int64_t count, int64_t oldest_ns);

/* One server at this moment. */
struct server_now {
	const struct run *run;
	struct pending pending;
};
