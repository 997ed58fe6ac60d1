/*
 * Writes a run's capture, either as one file or rotated: as numbered files of a given size, called
 * pieces. checkpoint.h explains how a piece starts. These functions log their own errors.
 */
#pragma once

#include "base/file.h"
#include "capture/event.h"

struct rotation {
	size_t piece_bytes; /* 0 for one file */
	int64_t keep;	    /* how many of the newest pieces to keep; 0 for all */
};

struct recorder;

/*
 * For host.ttft, the pieces are host-000001.ttft and so on. if_exists applies only to a capture
 * that is not rotated: a piece never replaces a file.
 */
int recorder_open(const char *path, struct rotation rotation, enum if_exists if_exists,
		  struct recorder **recorder);
/* After a failure it writes no more, and every call returns the same error. */
int recorder_write(struct recorder *recorder, const struct event *event);
/* Returns 0 for NULL. */
int recorder_close(struct recorder *recorder);
