/*
 * Limits the memory and work that a server's clients can make ttft spend. A server has one budget,
 * and each connection counts its allocations in a share of that budget. When the total passes the
 * limit, sockets.c drops the state of the connections with the largest shares.
 */
#pragma once

#include "base/base.h"

#define MAX_HELD_BYTES (256 * MIB)

/* Starts as all zeros. */
struct budget {
	size_t held_bytes;
	int64_t now_ns;	   /* of the latest record */
	int64_t repaid_ns; /* when the used inflation credit will be back: see inflater.h */
};

/* The part of a budget that one connection uses. */
struct share {
	struct budget *budget;
	size_t held_bytes;
};

/* Counts an allocation that has grown or shrunk. Here and below, share may be NULL. */
static inline void share_resize(struct share *share, size_t old_bytes, size_t new_bytes)
{
	if (!share)
		return;
	share->held_bytes += new_bytes - old_bytes;
	share->budget->held_bytes += new_bytes - old_bytes;
}

/* As xzalloc() and free(), and counted in the share. */
void *share_allocate(struct share *share, size_t bytes);
void share_free(struct share *share, void *memory, size_t bytes);
