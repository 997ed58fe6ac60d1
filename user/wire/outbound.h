/*
 * Turns the kernel's records of waits for other services into EVENT_SERVICE_WAIT. The records hold
 * only times and a peer: see bpf/outbound.bpf.h.
 *
 * A client may make thousands of short calls a second, and read one reply in as many parts. So
 * short waits that follow each other, of one thread for one peer, are merged into one event. What
 * is still too short to matter after that is dropped.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* Past this many, the oldest is sent without waiting for more to merge with. */
#define MAX_MERGING_WAITS 32

/* Set the sink, and leave the rest zero. */
struct outbound {
	struct event_sink sink;
	struct merging_wait {
		struct event event; /* its kind is 0 while the slot is free */
		char peer[PEER_BYTES];
	} merging[MAX_MERGING_WAITS];
};

/* Takes a RECORD_SERVICE_WAIT. */
void outbound_take(struct outbound *outbound, const struct socket_record *record, const char *data);
/* Sends the waits that nothing more can join. All records older than now_ns must have been taken.
 */
void outbound_flush(struct outbound *outbound, int64_t now_ns);
