/* Reads a capture file, which may be gzipped, cut short or damaged. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "capture/capture.h"
#include "capture/unpacker.h"

struct capture_reader {
	const char *name;
	gzFile file;
	struct unpacker *unpacker;	/* NULL once the last batch is used up */
	const struct event *next, *end; /* in the current batch */
	enum sequel sequel;
	int error; /* as in the batch */
	int64_t to_skip;
};

static int cannot_read(const struct capture_reader *reader)
{
	int error = errno ?: EIO;

	if (error == EMFILE)
		return log_error(-error,
				 "cannot read %s: %s; give fewer captures, or raise 'ulimit -n'",
				 reader->name, strerror(error));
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
	return 0;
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

	if (error) {
		capture_reader_free(new);
		return error;
	}

	struct stat status;

	new->unpacker = unpacker_new(new->file,
				     !is_input && !stat(path, &status) && S_ISREG(status.st_mode));
	*reader = new;
	return 0;
}

/* Returns 0 or a logged error. */
static int end_reading(struct capture_reader *reader)
{
	unpacker_free(reader->unpacker);
	reader->unpacker = NULL;
	errno = reader->error;
	switch (reader->sequel) {
	case SEQUEL_CUT:
		return log_error(0, "%s is cut short; showing what it holds up to the cut",
				 reader->name);
	case SEQUEL_EXTRA_DATA:
		return log_error(
			-EINVAL,
			"%s has more data after the end of the capture; give captures as separate files",
			reader->name);
	case SEQUEL_DAMAGE:
		return log_error(
			-EINVAL,
			"%s is damaged, so what was shown may be incomplete or wrong; copy it again",
			reader->name);
	case SEQUEL_READ_ERROR:
		return cannot_read(reader);
	default:
		return 0;
	}
}

int capture_read(struct capture_reader *reader, struct event *event)
{
	for (;;) {
		while (reader->next == reader->end) {
			if (reader->sequel)
				return end_reading(reader);

			const struct event_batch *batch = unpacker_next(reader->unpacker);

			reader->next = reader->end = (const struct event *)batch->events.data;
			if (batch->events.size)
				reader->end += ITEM_COUNT(struct event, &batch->events);
			reader->sequel = batch->sequel;
			reader->error = batch->error;
		}
		*event = *reader->next++;
		if (reader->to_skip > 0)
			reader->to_skip--;
		else if (event->kind)
			return 1;
	}
}

void capture_skip(struct capture_reader *reader, int64_t count)
{
	reader->to_skip = count;
}

bool capture_is_cut(const struct capture_reader *reader)
{
	return reader->sequel != SEQUEL_END;
}

void capture_reader_free(struct capture_reader *reader)
{
	if (!reader)
		return;
	unpacker_free(reader->unpacker);
	if (reader->file)
		gzclose(reader->file);
	free(reader);
}
