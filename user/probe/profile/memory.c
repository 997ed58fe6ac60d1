/* Reads memory with process_vm_readv(). */
#include "probe/profile/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

ssize_t memory_copy(int pid, void *to, size_t size, uint64_t address)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process */
	struct iovec here = { to, size }, there = { (void *)address, size };
	ssize_t count = process_vm_readv(pid, &here, 1, &there, 1, 0);

	return count < 0 ? -errno : count;
}

void memory_reset(struct memory *memory, int pid)
{
	memory->pid = pid;
	memset(memory->addresses, 0, sizeof(memory->addresses));
}

static const char *block_at(struct memory *memory, uint64_t address)
{
	size_t slot = address / MEMORY_BLOCK_BYTES % MEMORY_BLOCKS;

	if (!address)
		return NULL;
	if (memory->addresses[slot] == address)
		return memory->blocks[slot];
	memory->addresses[slot] = 0;
	if (memory_copy(memory->pid, memory->blocks[slot], MEMORY_BLOCK_BYTES, address) !=
	    MEMORY_BLOCK_BYTES)
		return NULL;
	memory->addresses[slot] = address;
	return memory->blocks[slot];
}

bool memory_read(struct memory *memory, void *to, size_t size, uint64_t address)
{
	for (size_t done = 0; done < size;) {
		size_t skipped = (address + done) % MEMORY_BLOCK_BYTES;
		size_t part = MIN(size - done, MEMORY_BLOCK_BYTES - skipped);
		const char *block = block_at(memory, address + done - skipped);

		if (!block) {
			memset(to, 0, size);
			return false;
		}
		memcpy((char *)to + done, block + skipped, part);
		done += part;
	}
	return true;
}
