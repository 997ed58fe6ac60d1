/* Reads another process's memory, which neither stops the process nor can change it. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

#define MEMORY_BLOCKS 64
#define MEMORY_BLOCK_BYTES 512

/* A cache for the many small reads of one moment, since each read is a system call. */
struct memory {
	int pid;
	uint64_t addresses[MEMORY_BLOCKS]; /* 0 for an empty block */
	char blocks[MEMORY_BLOCKS][MEMORY_BLOCK_BYTES];
};

/* Returns how many bytes could be read before the first bad page, or a negative errno. */
ssize_t memory_copy(int pid, void *to, size_t size, uint64_t address);
/* Empties the cache, and points it at that process. */
void memory_reset(struct memory *memory, int pid);
/* Returns false, and fills `to` with zeros, unless every byte can be read. */
bool memory_read(struct memory *memory, void *to, size_t size, uint64_t address);
