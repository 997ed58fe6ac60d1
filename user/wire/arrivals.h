/* When each byte that a server has yet to read reached its kernel. All zeros is empty. */
#pragma once

#include "base/buffer.h"

/* Past this many unread segments, the newest replaces the one before it. */
#define MAX_ARRIVALS 8192

struct arrival {
	uint32_t offset;
	uint32_t length; /* or 0 for all up to the next */
	bool window_closed;
	int64_t time_ns;
	int64_t window_closed_ns; /* how long the window has been closed in all, before this segment
				   */
};

struct arrivals {
	struct buffer list;
	size_t first;
	int64_t last_read_ns;
};

/* It works out window_closed_ns. A segment at the offset of the last replaces it. */
void arrivals_add(struct arrivals *arrivals, struct arrival new);
/* The segment that brought that byte, or NULL if it was not seen. */
const struct arrival *arrivals_find(const struct arrivals *arrivals, uint32_t offset);
/* Whether more than a FIN has arrived from offset on. */
bool arrivals_unread(const struct arrivals *arrivals, uint32_t offset);
/* The server has read all that lies before offset. */
void arrivals_consume(struct arrivals *arrivals, uint32_t offset, int64_t time_ns);
void arrivals_clear(struct arrivals *arrivals);

/* Stream offsets wrap, as TCP's do. */
static inline bool offset_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}
