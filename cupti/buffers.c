/*
 * The pool of buffers that the agent lends to CUPTI for activity records.
 *
 * CUPTI returns a buffer only when all the work in it has finished. On a busy GPU that happens when
 * the buffer is full, so small buffers keep the delay short.
 */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "cupti/agent.h"

#define BUFFER_BYTES ((size_t)128 * 1024)
#define SMALL_BUFFER_BYTES ((size_t)32 * 1024)
/* Tracing stops when CUPTI holds this much. */
#define MAX_LENT_BYTES ((size_t)20 * 1024 * 1024)
/* CUPTI before 12.9 crashes if it is refused a buffer, so reserve address space for far more. */
#define BUFFERS 8192

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *pool;
static bool is_lent[BUFFERS];
static _Atomic size_t lent, bytes_each = BUFFER_BYTES;
static _Atomic uint64_t calls;

bool buffers_open(void)
{
	if (pool)
		return true;

	void *memory = mmap(NULL, BUFFERS * BUFFER_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return false;
	madvise(memory, BUFFERS * BUFFER_BYTES, MADV_NOHUGEPAGE);
	pool = memory;
	return true;
}

void buffers_close(void)
{
	pthread_mutex_lock(&lock);
	for (size_t from = 0, to = 0; pool && from < BUFFERS; from = ++to) {
		while (to < BUFFERS && !is_lent[to])
			to++;
		madvise(pool + from * BUFFER_BYTES, (to - from) * BUFFER_BYTES, MADV_DONTNEED);
	}
	pthread_mutex_unlock(&lock);
}

void buffers_set_small(bool small)
{
	bytes_each = small ? SMALL_BUFFER_BYTES : BUFFER_BYTES;
}

void buffers_forget_lent(void)
{
	pthread_mutex_lock(&lock);
	memset(is_lent, 0, sizeof(is_lent));
	lent = 0;
	pthread_mutex_unlock(&lock);
}

/* A forked child skips the lock: it has one thread, and may have inherited the lock held. */
static void set_locked(bool locked)
{
	if (shared)
		(locked ? pthread_mutex_lock : pthread_mutex_unlock)(&lock);
}

/* Lends the free buffer with the lowest address, so that few pages are ever touched. */
void CUPTIAPI buffers_lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
	size_t index = 0;

	calls++;
	set_locked(true);
	while (index < BUFFERS && is_lent[index])
		index++;
	if (index < BUFFERS) {
		is_lent[index] = true;
		lent++;
	}
	set_locked(false);
	if (shared && lent == MAX_LENT_BYTES / bytes_each)
		agent_wake(shared);
	*buffer = index < BUFFERS ? pool + index * BUFFER_BYTES : NULL;
	*size = *buffer ? bytes_each : 0;
	*max_records = 0;
}

void CUPTIAPI buffers_take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
				size_t used)
{
	size_t index = ((uintptr_t)buffer - (uintptr_t)pool) / BUFFER_BYTES, dropped = 0;

	(void)size;
	calls++;
	/* The buffer may belong to an earlier profiler. */
	if (index >= BUFFERS)
		return;
	if (shared) {
		activity_send(buffer, used);
		cost_count_this_thread();
		if (cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_SUCCESS)
			shared->dropped += dropped;
	}
	set_locked(true);
	lent -= is_lent[index];
	is_lent[index] = false;
	set_locked(false);
}

uint64_t buffers_calls(void)
{
	return calls;
}

bool buffers_overrun(void)
{
	return lent >= MAX_LENT_BYTES / bytes_each;
}
