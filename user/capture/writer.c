/* Writes a capture file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/log.h"
#include "base/spool.h"
#include "capture/capture.h"
#include "capture/codec.h"

#define BATCH_BYTES (64 * KIB)
#define STALL_NS (100 * NS_PER_MS)
#define CLOSE_PATIENCE_NS (10 * NS_PER_S)

struct capture_writer {
	char *path;
	struct spool *spool;
	int error;
	z_stream zlib;
	struct buffer batch;
	int64_t clock_ns;
	int64_t flushed_ns;
	int64_t events, saved_events;
	/* As they were at the oldest flush that may not have reached the file. */
	int64_t flushed_events, flushed_bytes;
	growth_handler *on_growth; /* or NULL */
	void *context;
};

static int check(struct capture_writer *writer, int error)
{
	if (error && !writer->error) {
		writer->error = error;
		log_line("cannot write %s: %s; what was written so far can still be read; %s",
			 writer->path, strerror(-error), write_error_hint(-error));
	}
	return writer->error;
}

static int compress_batch(struct capture_writer *writer, int flush)
{
	z_stream *zlib = &writer->zlib;
	unsigned char packed[BATCH_BYTES];

	zlib->next_in = (unsigned char *)writer->batch.data;
	zlib->avail_in = writer->batch.size;
	writer->batch.size = 0;
	while (!writer->error) {
		zlib->next_out = packed;
		zlib->avail_out = sizeof(packed);
		deflate(zlib, flush);
		if (writer->on_growth)
			writer->on_growth(writer->context,
					  CAPTURE_MAGIC_BYTES + 1 + zlib->total_out);
		check(writer, spool_write(writer->spool, packed, sizeof(packed) - zlib->avail_out));
		if (zlib->avail_out)
			break;
	}
	return writer->error;
}

int capture_create(const char *path, enum if_exists if_exists, struct capture_writer **writer)
{
	char header[CAPTURE_MAGIC_BYTES + 1] = CAPTURE_MAGIC;
	int fd = file_create(path, 0600, if_exists);

	if (fd < 0)
		return fd;

	struct capture_writer *new = xzalloc(sizeof(*new));

	new->path = xstrdup(strcmp(path, "-") ? path : "the capture");
	new->spool = spool_new(fd);
	header[CAPTURE_MAGIC_BYTES] = CAPTURE_VERSION;
	check(new, deflateInit(&new->zlib, Z_BEST_SPEED) == Z_OK ? 0 : -ENOMEM);
	if (check(new, spool_write(new->spool, header, sizeof(header))))
		return capture_close(new, NULL);
	*writer = new;
	return 0;
}

void capture_watch_growth(struct capture_writer *writer, growth_handler *handler, void *context)
{
	writer->on_growth = handler;
	writer->context = context;
}

int capture_write(struct capture_writer *writer, const struct event *event)
{
	writer->events++;
	event_encode(&writer->batch, event, &writer->clock_ns);
	if (event->kind == EVENT_WATERMARK && event->time_ns - writer->flushed_ns >= NS_PER_S) {
		writer->flushed_ns = event->time_ns;
		return capture_flush(writer);
	}
	return writer->batch.size < BATCH_BYTES ? writer->error :
						  compress_batch(writer, Z_NO_FLUSH);
}

int64_t capture_saved_events(struct capture_writer *writer)
{
	if (spool_state(writer->spool).written_bytes >= writer->flushed_bytes)
		writer->saved_events = writer->flushed_events;
	return writer->saved_events;
}

int capture_flush(struct capture_writer *writer)
{
	if (!compress_batch(writer, Z_SYNC_FLUSH) &&
	    capture_saved_events(writer) == writer->flushed_events) {
		writer->flushed_events = writer->events;
		writer->flushed_bytes = spool_state(writer->spool).taken_bytes;
	}
	return writer->error;
}

bool capture_is_stalled(struct capture_writer *writer)
{
	return spool_state(writer->spool).stalled_ns > STALL_NS;
}

int capture_close(struct capture_writer *writer, struct capture_totals *totals)
{
	compress_batch(writer, Z_FINISH);
	check(writer, spool_drain(writer->spool, CLOSE_PATIENCE_NS));
	if (totals)
		*totals = (struct capture_totals){ writer->error ? capture_saved_events(writer) :
								   writer->events,
						   (size_t)spool_state(writer->spool).taken_bytes };

	int error = check(writer, spool_close(writer->spool));

	deflateEnd(&writer->zlib);
	buffer_free(&writer->batch);
	free(writer->path);
	free(writer);
	return error;
}
