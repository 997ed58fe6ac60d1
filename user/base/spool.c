/* Two buffers: the caller fills one while the thread writes the other. */
#include "base/spool.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

#define KEPT_CAPACITY (256 * KIB)

static bool uses_threads;

struct spool {
	int fd;
	bool is_regular, has_thread;
	pthread_t thread;
	struct buffer writing; /* only the thread uses this */

	pthread_mutex_t lock; /* guards the members below, and is never held during a write */
	pthread_cond_t changed;
	struct buffer queued;
	struct spool_state state;
	int64_t moved_ns; /* when it last wrote, or stopped being empty */
	bool is_writing, is_closed;
	bool is_abandoned; /* it was closed during a write, so the thread frees it */
};

void spools_use_threads(void)
{
	uses_threads = true;
}

struct spool *spool_new(int fd)
{
	struct spool *spool = xzalloc(sizeof(*spool));
	struct stat status;

	spool->fd = fd;
	spool->is_regular = !fstat(fd, &status) && S_ISREG(status.st_mode);
	pthread_mutex_init(&spool->lock, NULL);
	pthread_cond_init(&spool->changed, NULL);
	return spool;
}

static int release(struct spool *spool)
{
	int error = close(spool->fd) ? -errno : 0;

	buffer_free(&spool->queued);
	buffer_free(&spool->writing);
	free(spool);
	return error;
}

/* A pipe takes PIPE_BUF bytes whole or not at all, so a reader that stops gets no half of a line.
 */
static size_t next_piece_bytes(const struct spool *spool, const char *data, size_t size)
{
	if (spool->is_regular || size <= PIPE_BUF)
		return MIN(size, MIB);

	const char *line_end = memrchr(data, '\n', PIPE_BUF);

	return line_end ? (size_t)(line_end - data) + 1 : PIPE_BUF;
}

/* Call with the lock held. */
static void write_queued(struct spool *spool)
{
	struct buffer taken = spool->queued;

	spool->queued = spool->writing;
	spool->writing = taken;
	spool->is_writing = true;
	for (size_t at = 0, size; at < taken.size && !spool->state.error; at += size) {
		size = next_piece_bytes(spool, taken.data + at, taken.size - at);
		pthread_mutex_unlock(&spool->lock);

		int error = file_write_all(spool->fd, taken.data + at, size);

		pthread_mutex_lock(&spool->lock);
		spool->state.error = spool->state.error ?: error;
		spool->state.written_bytes += error ? 0 : (int64_t)size;
		spool->moved_ns = clock_now_ns();
	}
	spool->is_writing = false;
	spool->writing.size = 0;
	if (spool->writing.capacity > KEPT_CAPACITY)
		buffer_free(&spool->writing);
	pthread_cond_broadcast(&spool->changed);
}

static void *write_until_closed(void *context)
{
	struct spool *spool = context;

	pthread_mutex_lock(&spool->lock);
	while (!spool->is_closed) {
		if (spool->queued.size)
			write_queued(spool);
		else
			pthread_cond_wait(&spool->changed, &spool->lock);
	}
	pthread_mutex_unlock(&spool->lock);
	if (spool->is_abandoned)
		release(spool);
	return NULL;
}

int spool_write(struct spool *spool, const void *data, size_t size)
{
	struct spool_state *state = &spool->state;

	if (uses_threads && !spool->has_thread)
		spool->has_thread = !thread_start(&spool->thread, write_until_closed, spool);
	pthread_mutex_lock(&spool->lock);
	if (state->taken_bytes == state->written_bytes)
		spool->moved_ns = clock_now_ns();
	if (state->taken_bytes - state->written_bytes > (int64_t)MAX_SPOOLED_BYTES)
		state->error = state->error ?: -ENOBUFS;
	state->taken_bytes += (int64_t)size;
	if (size && !state->error)
		buffer_append(&spool->queued, data, size);
	if (!spool->has_thread)
		write_queued(spool);

	int error = state->error;

	pthread_mutex_unlock(&spool->lock);
	pthread_cond_broadcast(&spool->changed);
	return error;
}

static ssize_t write_from_stream(void *spool, const char *data, size_t size)
{
	int error = spool_write(spool, data, size);

	errno = error ? -error : errno;
	return error ? 0 : (ssize_t)size;
}

FILE *spool_stream(struct spool *spool)
{
	return fopencookie(spool, "w", (cookie_io_functions_t){ .write = write_from_stream });
}

/* Call with the lock held. */
static int64_t stalled_ns(const struct spool *spool)
{
	return spool->state.taken_bytes > spool->state.written_bytes ?
		       clock_now_ns() - spool->moved_ns :
		       0;
}

struct spool_state spool_state(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);

	struct spool_state state = spool->state;

	state.stalled_ns = stalled_ns(spool);
	pthread_mutex_unlock(&spool->lock);
	return state;
}

int spool_drain(struct spool *spool, int64_t patience_ns)
{
	struct spool_state *state = &spool->state;

	pthread_mutex_lock(&spool->lock);
	while (!state->error && state->taken_bytes > state->written_bytes) {
		int64_t left_ns = patience_ns - stalled_ns(spool);
		struct timespec due = thread_deadline(left_ns);

		if (left_ns > 0)
			pthread_cond_clockwait(&spool->changed, &spool->lock, CLOCK_MONOTONIC,
					       &due);
		else
			state->error = -ENOBUFS;
	}

	int error = state->error;

	pthread_mutex_unlock(&spool->lock);
	return error;
}

int spool_close(struct spool *spool)
{
	pthread_t thread = spool->thread;

	pthread_mutex_lock(&spool->lock);

	bool is_abandoned = spool->is_abandoned = spool->is_writing;

	spool->is_closed = true;
	spool->state.error = spool->state.error ?: -ECANCELED;
	pthread_cond_broadcast(&spool->changed);
	pthread_mutex_unlock(&spool->lock);
	if (is_abandoned) {
		pthread_detach(thread);
		return 0;
	}
	if (spool->has_thread)
		pthread_join(thread, NULL);
	return release(spool);
}
