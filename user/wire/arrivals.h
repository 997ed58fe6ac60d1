/*
 * Dates each byte that a server reads by when its TCP segment reached the kernel.
 *
 * A request can wait in the socket's buffer long before a busy server reads it, so the time of the
 * read says little about when it arrived. The kernel reports each segment with its sequence number,
 * and each read with the sequence number of its first byte. This list holds the segments that have
 * not been read yet. A parser looks up the byte that it cares about, such as a request's first or
 * last, and gets the time of the segment that covers that byte. If that segment was missed the time
 * is unknown: an earlier segment's time is never used instead.
 *
 * A server that does not read lets its receive window fill, and the client must then stop sending.
 * That delay is the server's doing and not the network's. So each segment carries the total time
 * for which the window had been closed before it, and the difference between a request's last and
 * first segments is how long the server held the request back.
 */
#pragma once

#include "base/buffer.h"

/* Past this many unread segments, the newest replaces the one before it. */
#define MAX_ARRIVALS 8192

struct arrival {
	uint32_t offset;
	uint32_t length;    /* or 0 if it reaches up to the next segment */
	bool window_closed; /* this segment filled the receive window */
	int64_t time_ns;
	int64_t window_closed_ns; /* total time closed, before this segment */
};

/* All zeros is empty. */
struct arrivals {
	struct buffer list; /* of struct arrival, in order of offset */
	size_t first;	    /* the index of the first that is not wholly read */
	int64_t last_read_ns;
};

/* Fills in window_closed_ns. A segment at the same offset as the last one replaces it. */
void arrivals_add(struct arrivals *arrivals, struct arrival new);
/* The segment that brought that byte, or NULL if it was not seen. */
const struct arrival *arrivals_find(const struct arrivals *arrivals, uint32_t offset);
/* Whether any data, not counting a FIN, has arrived at or after offset. */
bool arrivals_unread(const struct arrivals *arrivals, uint32_t offset);
/* Tells the list that the server has read everything before offset. */
void arrivals_consume(struct arrivals *arrivals, uint32_t offset, int64_t time_ns);
void arrivals_clear(struct arrivals *arrivals);

/* Stream offsets wrap, as TCP's do. */
static inline bool offset_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}
