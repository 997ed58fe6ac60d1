/* Reads a capture file, which may be gzipped, cut short or damaged. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/log.h"
#include "capture/capture.h"
#include "capture/codec.h"

#define BLOCK_BYTES (64 * KIB)

struct capture_reader {
	const char *name;
	gzFile file;
	z_stream zlib;
	int status; /* of the last inflate() */
	struct buffer inflated;
	size_t used;
	int64_t clock_ns, to_skip;
	unsigned char packed[BLOCK_BYTES];
};

static int cannot_read(const struct capture_reader *reader)
{
	int error = errno ?: EIO;

	return log_error(-error, "cannot read %s: %s; give a capture from 'ttft attach -w FILE'%s",
			 reader->name, strerror(error),
			 error == EACCES ? ", as its owner or with sudo" : "");
}

static int check_header(struct capture_reader *reader)
{
	unsigned char header[CAPTURE_MAGIC_BYTES + 1];
	int size = gzread(reader->file, header, sizeof(header));

	if (size < 0)
		return cannot_read(reader);
	if (!size || memcmp(header, CAPTURE_MAGIC, MIN((size_t)size, CAPTURE_MAGIC_BYTES)) != 0)
		return log_error(-EINVAL, "%s is %s; make one with 'ttft attach -w FILE'",
				 reader->name,
				 size ? "not a ttft capture" : "empty, and not a ttft capture");
	if (size == sizeof(header) && header[CAPTURE_MAGIC_BYTES] != CAPTURE_VERSION)
		return log_error(-EINVAL,
				 "%s has capture format %d, and this ttft reads %d; upgrade ttft",
				 reader->name, header[CAPTURE_MAGIC_BYTES], CAPTURE_VERSION);
	return inflateInit(&reader->zlib) == Z_OK ? 0 : log_error(-ENOMEM, "out of memory");
}

bool capture_is_at(const char *path)
{
	gzFile file = gzopen(path, "re");
	char start[CAPTURE_MAGIC_BYTES];
	int size = file ? gzread(file, start, sizeof(start)) : 0;
	bool is_capture = size > 0 && !memcmp(start, CAPTURE_MAGIC, size);

	if (file)
		gzclose(file);
	return is_capture;
}

int capture_open(const char *path, struct capture_reader **reader)
{
	struct capture_reader *new = xzalloc(sizeof(*new));
	bool is_input = !strcmp(path, "-");

	new->name = is_input ? "standard input" : path;
	new->file = is_input ? gzdopen(dup(STDIN_FILENO), "r") : gzopen(path, "re");

	int error = new->file ? check_header(new) : cannot_read(new);

	if (error)
		capture_reader_free(new);
	else
		*reader = new;
	return error;
}

static int damaged(const struct capture_reader *reader)
{
	return log_error(
		-EINVAL,
		"%s is damaged, so what was shown may be incomplete or wrong; copy it again",
		reader->name);
}

/* Returns 1 if there may be more to decode, 0 at the end, or an error. */
static int refill(struct capture_reader *reader)
{
	z_stream *zlib = &reader->zlib;

	buffer_drop_front(&reader->inflated, reader->used);
	reader->used = 0;
	if (reader->status == Z_STREAM_END) {
		if (zlib->avail_in || gzgetc(reader->file) >= 0)
			return log_error(
				-EINVAL,
				"%s has more data after the end of the capture; give captures as separate files",
				reader->name);
		return reader->inflated.size ? damaged(reader) : 0;
	}
	if (reader->status != Z_OK && reader->status != Z_BUF_ERROR)
		return damaged(reader);
	/* If zlib filled its output last time, it may have more to give without new input. */
	if (!zlib->avail_in && (zlib->avail_out || !zlib->next_out)) {
		int size = gzread(reader->file, reader->packed, sizeof(reader->packed));

		if (size < 0)
			return cannot_read(reader);
		if (!size)
			return log_error(0, "%s is cut short; showing what it holds up to the cut",
					 reader->name);
		zlib->next_in = reader->packed;
		zlib->avail_in = size;
	}
	zlib->next_out = (unsigned char *)buffer_reserve(&reader->inflated, BLOCK_BYTES);
	zlib->avail_out = BLOCK_BYTES;
	reader->status = inflate(zlib, Z_NO_FLUSH);
	reader->inflated.size += BLOCK_BYTES - zlib->avail_out;
	return 1;
}

int capture_read(struct capture_reader *reader, struct event *event)
{
	for (;;) {
		size_t left = reader->inflated.size - reader->used;
		long size = left ? event_decode(reader->inflated.data + reader->used, left, event,
						&reader->clock_ns) :
				   0;

		if (size < 0)
			return damaged(reader);
		reader->used += size;
		if (size && reader->to_skip > 0)
			reader->to_skip--;
		else if (size && event->kind)
			return 1;

		int more = size ? 1 : refill(reader);

		if (more <= 0)
			return more;
	}
}

void capture_skip(struct capture_reader *reader, int64_t count)
{
	reader->to_skip = count;
}

bool capture_is_cut(const struct capture_reader *reader)
{
	return reader->status != Z_STREAM_END;
}

void capture_reader_free(struct capture_reader *reader)
{
	if (!reader)
		return;
	if (reader->file)
		gzclose(reader->file);
	inflateEnd(&reader->zlib);
	buffer_free(&reader->inflated);
	free(reader);
}
