/* Creates the shared memory, and writes records to its ring. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cupti/agent.h"

/* ttft refuses memory that could shrink, because reading it could then raise SIGBUS. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
/* An unlikely file offset, which distinguishes our descriptor from the server's own. */
#define OWN_OFFSET 0x74746674ffff

struct agent_memory *shared;
static int memory_fd = -1;

bool ring_create(void)
{
	int fd = memfd_create(AGENT_MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *memory = MAP_FAILED;

	if (fd < 0)
		return false;
	if (!ftruncate(fd, sizeof(*shared)) && !fcntl(fd, F_ADD_SEALS, SEALS))
		memory = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED) {
		close(fd);
		return false;
	}
	lseek(fd, OWN_OFFSET, SEEK_SET);
	memory_fd = fd;
	shared = memory;
	return true;
}

void ring_leave_to_parent(void)
{
	if (!shared)
		return;
	/* The server may have closed our descriptor and reused its number. */
	if (lseek(memory_fd, 0, SEEK_CUR) == OWN_OFFSET)
		close(memory_fd);
	munmap(shared, sizeof(*shared));
	shared = NULL;
}

void ring_open(void)
{
	/* Touch every page now, so that the server's threads take no page faults. */
	memset(shared->slots, 0, sizeof(shared->slots));
	shared->tail = shared->head;
}

void ring_close(void)
{
	shared->dropped += shared->head - shared->tail;
	madvise(shared->slots, sizeof(shared->slots), MADV_REMOVE);
}

static bool reserve(uint64_t count, uint64_t *index)
{
	uint64_t tail;

	do {
		tail = atomic_load_explicit(&shared->tail, memory_order_acquire);
		*index = atomic_load_explicit(&shared->head, memory_order_relaxed);
		if (*index + count - tail > AGENT_SLOTS)
			return false;
	} while (!atomic_compare_exchange_weak_explicit(
		&shared->head, index, *index + count, memory_order_relaxed, memory_order_relaxed));
	return true;
}

static struct agent_slot *slot_at(uint64_t index)
{
	return &shared->slots[index % AGENT_SLOTS];
}

static void publish(uint64_t index)
{
	atomic_store_explicit(&slot_at(index)->sequence, index + 1, memory_order_release);
}

void ring_put_work(const struct gpu_work *work)
{
	uint64_t index;

	if (!reserve(1, &index)) {
		shared->dropped++;
		return;
	}
	slot_at(index)->work = *work;
	publish(index);
}

bool ring_put_text(uint32_t kind, uint32_t id, const char *text)
{
	size_t size = strnlen(text, AGENT_MAX_TEXT_BYTES - 1);
	uint64_t index;

	if (!reserve(size / AGENT_SLOT_TEXT_BYTES + 1, &index)) {
		shared->dropped++;
		return false;
	}
	for (size_t at = 0; at <= size; at += AGENT_SLOT_TEXT_BYTES, index++) {
		struct agent_slot *slot = slot_at(index);
		size_t left = size - at;

		slot->text.kind = kind;
		slot->text.id = id;
		memset(slot->text.bytes, 0, AGENT_SLOT_TEXT_BYTES);
		memcpy(slot->text.bytes, text + at,
		       left < AGENT_SLOT_TEXT_BYTES ? left : AGENT_SLOT_TEXT_BYTES);
		publish(index);
	}
	return true;
}
