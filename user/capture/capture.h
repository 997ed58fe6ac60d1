/*
 * Writes and reads one capture file: a header, and then one zlib stream of encoded events. These
 * functions log their own errors.
 */
#pragma once

#include "base/file.h"
#include "capture/event.h"

#define CAPTURE_MAGIC "\x89TTFT\r\n"
#define CAPTURE_MAGIC_BYTES (sizeof(CAPTURE_MAGIC) - 1)
#define CAPTURE_VERSION 1

struct capture_writer;

int capture_create(const char *path, enum if_exists if_exists, struct capture_writer **writer);
/* The handler gets the file's next size, before the bytes are written. */
typedef void growth_handler(void *context, size_t bytes);
void capture_watch_growth(struct capture_writer *writer, growth_handler *handler, void *context);
/* Flushes once a second of event time. After a failure, every call returns the same error. */
int capture_write(struct capture_writer *writer, const struct event *event);
int capture_flush(struct capture_writer *writer);
/* How many of its first events are sure to be in the file. */
int64_t capture_saved_events(struct capture_writer *writer);
/* Whether its file has been taking no data, so that closing it now would mean a wait. */
bool capture_is_stalled(struct capture_writer *writer);

struct capture_totals {
	int64_t saved_events;
	size_t bytes;
};

/* Waits for the file, but not for ever. totals may be NULL. */
int capture_close(struct capture_writer *writer, struct capture_totals *totals);

struct capture_reader;

/* Whether the file starts like a capture. It reads the file, so give it no pipe. Logs nothing. */
bool capture_is_at(const char *path);
/* Checks the header. "-" is standard input, and a gzipped capture reads the same. */
int capture_open(const char *path, struct capture_reader **reader);
/*
 * Returns 1 with an event that is valid until the next call, 0 at the end, or a negative errno. A
 * file that was cut short ends normally, with a logged warning.
 */
int capture_read(struct capture_reader *reader, struct event *event);
/* Skips the next count events, including those of unknown kinds. */
void capture_skip(struct capture_reader *reader, int64_t count);
/* After the end: whether the file was cut short. */
bool capture_is_cut(const struct capture_reader *reader);
void capture_reader_free(struct capture_reader *reader);
