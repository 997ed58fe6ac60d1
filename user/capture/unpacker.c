/* Fills two batches in turn. */
#include "capture/unpacker.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/thread.h"
#include "capture/codec.h"

#define BLOCK_BYTES (128 * KIB)
/* A short file is not worth a thread, and some callers read only a file's first events. */
#define BATCHES_BEFORE_THREAD 4

struct unpacker {
	/* Only one thread at a time uses these: the two semaphores pass them back and forth. */
	gzFile file;
	z_stream zlib;
	int status; /* of the last inflate() */
	int64_t clock_ns;
	size_t filled; /* batches so far */
	unsigned char packed[BLOCK_BYTES];
	struct event_batch batches[2];

	pthread_t thread;
	sem_t asked, answered;
	bool is_regular, has_thread, is_stopping;
};

struct unpacker *unpacker_new(gzFile file, bool is_regular)
{
	struct unpacker *unpacker = xzalloc(sizeof(*unpacker));

	unpacker->file = file;
	unpacker->is_regular = is_regular;
	unpacker->status = inflateInit(&unpacker->zlib);
	sem_init(&unpacker->asked, 0, 0);
	sem_init(&unpacker->answered, 0, 0);
	return unpacker;
}

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		continue;
}

void unpacker_free(struct unpacker *unpacker)
{
	if (!unpacker)
		return;
	if (unpacker->has_thread) {
		wait_for(&unpacker->answered);
		unpacker->is_stopping = true;
		sem_post(&unpacker->asked);
		pthread_join(unpacker->thread, NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(unpacker->batches); i++) {
		buffer_free(&unpacker->batches[i].events);
		buffer_free(&unpacker->batches[i].bytes);
	}
	inflateEnd(&unpacker->zlib);
	free(unpacker);
}

static enum sequel inflate_more(struct unpacker *unpacker, struct event_batch *batch)
{
	z_stream *zlib = &unpacker->zlib;

	if (unpacker->status == Z_STREAM_END) {
		if (zlib->avail_in || gzgetc(unpacker->file) >= 0)
			return SEQUEL_EXTRA_DATA;
		return batch->bytes.size ? SEQUEL_DAMAGE : SEQUEL_END;
	}
	if (unpacker->status != Z_OK && unpacker->status != Z_BUF_ERROR)
		return SEQUEL_DAMAGE;
	/* If zlib filled its output last time, it may have more to give without new input. */
	if (!zlib->avail_in && (zlib->avail_out || !zlib->next_out)) {
		int size = gzread(unpacker->file, unpacker->packed, sizeof(unpacker->packed));

		batch->error = errno;
		if (size <= 0)
			return size ? SEQUEL_READ_ERROR : SEQUEL_CUT;
		zlib->next_in = unpacker->packed;
		zlib->avail_in = size;
	}
	zlib->next_out = (unsigned char *)buffer_reserve(&batch->bytes, BLOCK_BYTES);
	zlib->avail_out = BLOCK_BYTES;
	unpacker->status = inflate(zlib, Z_NO_FLUSH);
	batch->bytes.size += BLOCK_BYTES - zlib->avail_out;
	return SEQUEL_MORE;
}

static enum sequel decode(struct unpacker *unpacker, struct event_batch *batch)
{
	struct buffer *events = &batch->events;

	for (;;) {
		if (events->capacity - events->size < sizeof(struct event))
			buffer_reserve(events, sizeof(struct event));

		long size = event_decode(batch->bytes.data + batch->decoded_bytes,
					 batch->bytes.size - batch->decoded_bytes,
					 (struct event *)(events->data + events->size),
					 &unpacker->clock_ns);

		if (size <= 0)
			return size ? SEQUEL_DAMAGE : SEQUEL_MORE;
		batch->decoded_bytes += size;
		events->size += sizeof(struct event);
	}
}

/* The last batch can end in the middle of an event, with which the next one then begins. */
static void fill(struct unpacker *unpacker)
{
	struct event_batch *batch = &unpacker->batches[unpacker->filled++ % 2];
	const struct event_batch *last = &unpacker->batches[unpacker->filled % 2];

	batch->events.size = batch->bytes.size = batch->decoded_bytes = 0;
	if (last->bytes.size)
		buffer_append(&batch->bytes, last->bytes.data + last->decoded_bytes,
			      last->bytes.size - last->decoded_bytes);
	batch->sequel = last->sequel ?: inflate_more(unpacker, batch) ?: decode(unpacker, batch);
}

static void *fill_when_asked(void *context)
{
	struct unpacker *unpacker = context;

	for (; !unpacker->is_stopping; wait_for(&unpacker->asked)) {
		fill(unpacker);
		sem_post(&unpacker->answered);
	}
	return NULL;
}

const struct event_batch *unpacker_next(struct unpacker *unpacker)
{
	if (unpacker->has_thread)
		wait_for(&unpacker->answered);
	else
		fill(unpacker);

	const struct event_batch *batch = &unpacker->batches[(unpacker->filled - 1) % 2];

	if (unpacker->has_thread)
		sem_post(&unpacker->asked);
	else if (unpacker->is_regular && unpacker->filled == BATCHES_BEFORE_THREAD)
		unpacker->has_thread = !thread_start(&unpacker->thread, fill_when_asked, unpacker);
	return batch;
}
