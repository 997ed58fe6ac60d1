/*
 * Writes a run's capture, either as one file or rotated: as numbered files of a given size or age,
 * called pieces. checkpoint.h explains how a piece starts, and retention.h which pieces stay.
 *
 * After a write fails, events are dropped and counted. A rotated capture then tries a new piece
 * every few seconds, and leaves out a number so that it is not joined to the one that was cut
 * short. These functions log their own errors.
 */
#pragma once

#include "base/file.h"
#include "capture/event.h"
#include "capture/retention.h"

struct recorder;

/*
 * For host.ttft, the pieces are host-000001.ttft and so on. if_exists applies only to a capture
 * that is not rotated: a piece never replaces a file. The retention must outlive the recorder.
 */
struct recorder *recorder_open(const char *path, struct retention *retention,
			       enum if_exists if_exists);
void recorder_write(struct recorder *recorder, const struct event *event);
/* These accept NULL. The error is the first, even if later pieces have been written. */
int recorder_error(const struct recorder *recorder);
int64_t recorder_dropped_events(const struct recorder *recorder);
/* Closes the last file. The two functions above still work afterwards. */
void recorder_close(struct recorder *recorder);
void recorder_free(struct recorder *recorder);
