/* Rotates a capture: starts a new piece at a watermark once the current one is full. */
#include "capture/recorder.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/capture.h"
#include "capture/checkpoint.h"

struct recorder {
	char *path;
	struct rotation rotation;
	struct capture_writer *writer;
	int error;

	struct checkpoint checkpoint;
	int64_t series, number;
	size_t rotate_at_bytes;
	int64_t cut_ns; /* of the watermark that ends this piece, or UNKNOWN */
};

static const char *name_piece(char to[PATH_MAX + 1], const struct recorder *recorder,
			      int64_t number)
{
	char suffix[32];

	snprintf(suffix, sizeof(suffix), "-%06" PRId64, number);
	return file_add_to_name(to, PATH_MAX + 1, recorder->path, suffix);
}

static int create_piece(struct recorder *recorder)
{
	char path[PATH_MAX + 1];

	return capture_create(name_piece(path, recorder, ++recorder->number), IF_EXISTS_FAIL,
			      &recorder->writer);
}

int recorder_open(const char *path, struct rotation rotation, enum if_exists if_exists,
		  struct recorder **recorder)
{
	struct recorder *new = xzalloc(sizeof(*new));

	new->path = xstrdup(path);
	new->rotation = rotation;
	new->series = new->cut_ns = UNKNOWN;

	int error = rotation.piece_bytes ? create_piece(new) :
					   capture_create(path, if_exists, &new->writer);

	if (error)
		recorder_close(new);
	else
		*recorder = new;
	return error;
}

static void put(void *context, const struct event *event)
{
	struct recorder *recorder = context;

	recorder->error = capture_write(recorder->writer, event);
}

/* The checkpoint does not count toward the size, or a large one would leave no room for events. */
static void begin_piece(struct recorder *recorder, int64_t time_ns)
{
	put(recorder, &(struct event){ EVENT_PIECE, time_ns,
				       .piece = { recorder->series, recorder->number,
						  (int64_t)recorder->checkpoint.count } });
	checkpoint_send(&recorder->checkpoint, time_ns, &(struct event_sink){ put, recorder });
	recorder->error = capture_flush(recorder->writer);
	recorder->rotate_at_bytes = capture_size(recorder->writer) + recorder->rotation.piece_bytes;
}

static void drop_oldest(const struct recorder *recorder)
{
	int64_t number = recorder->number - recorder->rotation.keep;
	char path[PATH_MAX + 1];

	if (recorder->rotation.keep && number > 0)
		file_delete(name_piece(path, recorder, number));
}

static void rotate(struct recorder *recorder)
{
	recorder->error = capture_close(recorder->writer);
	recorder->writer = NULL;
	if (recorder->error || (recorder->error = create_piece(recorder)))
		return;
	begin_piece(recorder, recorder->cut_ns);
	recorder->cut_ns = UNKNOWN;
	if (!recorder->error)
		drop_oldest(recorder);
}

int recorder_write(struct recorder *recorder, const struct event *event)
{
	if (!recorder->rotation.piece_bytes)
		return capture_write(recorder->writer, event);
	if (!known(recorder->series)) {
		recorder->series = event->time_ns;
		begin_piece(recorder, event->time_ns);
	}
	/* Rotate at the event after the watermark, so that a run never ends with an empty piece. */
	if (!recorder->error && known(recorder->cut_ns))
		rotate(recorder);
	if (recorder->error)
		return recorder->error;
	checkpoint_take(&recorder->checkpoint, event);
	put(recorder, event);
	if (event->kind == EVENT_WATERMARK &&
	    capture_size(recorder->writer) >= recorder->rotate_at_bytes)
		recorder->cut_ns = event->time_ns;
	return recorder->error;
}

int recorder_close(struct recorder *recorder)
{
	if (!recorder)
		return 0;

	int error = capture_close(recorder->writer) ?: recorder->error;

	checkpoint_free(&recorder->checkpoint);
	free(recorder->path);
	free(recorder);
	return error;
}
