/* Rotates a capture: starts a new piece at a watermark once the current one is full, or has failed.
 */
#include "capture/recorder.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "capture/capture.h"
#include "capture/checkpoint.h"

#define RETRY_NS (3 * NS_PER_S)

struct recorder {
	char *path;
	struct retention *retention;
	struct capture_writer *writer; /* NULL after a failure */
	int error;
	bool is_failing; /* no event has been saved since the last failure */
	int64_t dropped_events;

	struct checkpoint checkpoint;
	int64_t series, number, now_ns;
	int64_t retry_ns;
	/* Of the current file. */
	int64_t began_ns, events, opening_events;
	size_t bytes, opening_bytes;
	bool is_full;
};

static bool rotates(const struct recorder *recorder)
{
	return rotation_is_on(recorder->retention->rotation);
}

static const char *name_piece(char to[PATH_MAX + 1], const struct recorder *recorder)
{
	char suffix[32];

	snprintf(suffix, sizeof(suffix), "-%06" PRId64, recorder->number);
	return file_add_to_name(to, PATH_MAX + 1, recorder->path, suffix);
}

static void note_failure(struct recorder *recorder, int error)
{
	recorder->error = recorder->error && write_error_may_pass(-error) ? recorder->error : error;
	recorder->is_failing = true;
	recorder->retry_ns = recorder->now_ns + RETRY_NS;
}

static void count_bytes(void *context, size_t bytes)
{
	struct recorder *recorder = context;

	recorder->retention->open_bytes += bytes - recorder->bytes;
	recorder->bytes = bytes;
	retention_make_room(recorder->retention);
}

static void create_piece(struct recorder *recorder)
{
	char path[PATH_MAX + 1];

	recorder->number += 1 + recorder->is_failing;

	int error = capture_create(name_piece(path, recorder), IF_EXISTS_FAIL, &recorder->writer);

	if (!error) {
		recorder->retention->open_count++;
		capture_watch_growth(recorder->writer, count_bytes, recorder);
		return;
	}
	/* With no room even for its header, the file may be there, and empty. */
	log_mute(true);
	if (write_error_may_pass(-error))
		file_delete(path);
	log_mute(recorder->is_failing);
	note_failure(recorder, error);
}

struct recorder *recorder_open(const char *path, struct retention *retention,
			       enum if_exists if_exists)
{
	struct recorder *recorder = xzalloc(sizeof(*recorder));

	recorder->path = xstrdup(path);
	recorder->retention = retention;
	recorder->series = UNKNOWN;
	if (rotates(recorder))
		create_piece(recorder);
	else
		recorder->error = capture_create(path, if_exists, &recorder->writer);
	return recorder;
}

static void put(void *context, const struct event *event)
{
	struct recorder *recorder = context;

	capture_write(recorder->writer, event);
	recorder->events++;
}

/* The checkpoint does not count toward the size, or a large one would leave no room for events. */
static void begin_piece(struct recorder *recorder)
{
	struct piece piece = { recorder->series, recorder->number,
			       (int64_t)recorder->checkpoint.count,
			       recorder->retention->rotation->margin_ns ? 1 : UNKNOWN };

	if (!recorder->writer)
		return;
	put(recorder, &(struct event){ EVENT_PIECE, recorder->now_ns, .piece = piece });
	checkpoint_send(&recorder->checkpoint, recorder->now_ns,
			&(struct event_sink){ put, recorder });
	capture_flush(recorder->writer);
	recorder->began_ns = recorder->now_ns;
	recorder->opening_events = recorder->events;
	recorder->opening_bytes = recorder->bytes;
}

static void close_file(struct recorder *recorder)
{
	char path[PATH_MAX + 1];
	struct capture_totals totals;
	int error = capture_close(recorder->writer, &totals);
	int64_t saved_events = MAX(totals.saved_events - recorder->opening_events, 0);

	recorder->dropped_events += recorder->events - recorder->opening_events - saved_events;
	recorder->writer = NULL;
	recorder->events = recorder->opening_events = 0;
	recorder->is_full = false;
	if (error)
		note_failure(recorder, error);
	if (!rotates(recorder))
		return;
	recorder->retention->open_count--;
	count_bytes(recorder, 0);
	name_piece(path, recorder);
	if (error && !saved_events)
		file_delete(path);
	else
		retention_add(recorder->retention,
			      (struct closed_piece){ path, recorder->series, recorder->number,
						     recorder->began_ns, recorder->now_ns,
						     totals.bytes });
}

static void rotate(struct recorder *recorder)
{
	if (recorder->writer)
		close_file(recorder);
	if (recorder->now_ns < recorder->retry_ns)
		return;
	create_piece(recorder);
	begin_piece(recorder);
	if (!recorder->is_failing)
		retention_note_newest(recorder->retention, recorder->series, recorder->number);
}

static void take_watermark(struct recorder *recorder)
{
	const struct rotation *rotation = recorder->retention->rotation;
	struct capture_writer *writer = recorder->writer;

	if (recorder->is_failing && capture_saved_events(writer) > recorder->opening_events) {
		recorder->is_failing = false;
		log_mute(false);
		log_line("the capture is being written again, from piece %" PRId64,
			 recorder->number);
	}
	recorder->is_full = (recorder->bytes - recorder->opening_bytes >=
				     retention_piece_bytes(recorder->retention) ||
			     (rotation->piece_ns &&
			      recorder->now_ns - recorder->began_ns >= rotation->piece_ns)) &&
			    !recorder->is_failing && !capture_is_stalled(writer);
}

void recorder_write(struct recorder *recorder, const struct event *event)
{
	bool was_failing = recorder->is_failing;

	/* A failure is logged once, and not at each further try. */
	if (was_failing)
		log_mute(true);
	if (rotates(recorder) && !known(recorder->series)) {
		recorder->series = recorder->now_ns = event->time_ns;
		begin_piece(recorder);
	}
	/* Rotate at the event after the watermark, so that a run never ends with an empty piece. */
	if (rotates(recorder) && (recorder->is_full || !recorder->writer))
		rotate(recorder);
	if (rotates(recorder))
		checkpoint_take(&recorder->checkpoint, event);
	if (event->kind == EVENT_WATERMARK)
		recorder->now_ns = event->time_ns;
	recorder->events += recorder->writer != NULL;
	if (!recorder->writer)
		recorder->dropped_events++;
	else if (capture_write(recorder->writer, event))
		close_file(recorder);
	else if (rotates(recorder) && event->kind == EVENT_WATERMARK)
		take_watermark(recorder);
	if (was_failing)
		log_mute(false);
}

int recorder_error(const struct recorder *recorder)
{
	return recorder ? recorder->error : 0;
}

int64_t recorder_dropped_events(const struct recorder *recorder)
{
	return recorder ? recorder->dropped_events : 0;
}

void recorder_close(struct recorder *recorder)
{
	if (!recorder)
		return;
	log_mute(recorder->is_failing);
	if (recorder->writer)
		close_file(recorder);
	log_mute(false);
	checkpoint_free(&recorder->checkpoint);
}

void recorder_free(struct recorder *recorder)
{
	if (!recorder)
		return;
	recorder_close(recorder);
	free(recorder->path);
	free(recorder);
}
