/* What all of a server's connections may cost together, whatever their clients send. */
#pragma once

#include "base/base.h"

#define MAX_HELD_BYTES (256 * MIB)

/* All zeros at first. */
struct budget {
	size_t held_bytes;
	int64_t now_ns;	   /* of the latest record */
	int64_t repaid_ns; /* when what has been inflated on credit will have been paid for */
};

/* One connection's part in it. */
struct share {
	struct budget *budget;
	size_t held_bytes;
};

/* Something of the connection's has grown or shrunk. Here and below, share may be NULL. */
static inline void share_resize(struct share *share, size_t old_bytes, size_t new_bytes)
{
	if (!share)
		return;
	share->held_bytes += new_bytes - old_bytes;
	share->budget->held_bytes += new_bytes - old_bytes;
}

/* As xzalloc() and free(), and counted. */
void *share_allocate(struct share *share, size_t bytes);
void share_free(struct share *share, void *memory, size_t bytes);
