/* Writes a run's capture: one file, or numbered pieces of a given size. Errors are logged here. */
#pragma once

#include "base/file.h"
#include "capture/event.h"

struct rotation {
	size_t piece_bytes; /* 0 for one file */
	int64_t keep;	    /* how many of the newest pieces stay; 0 for all */
};

struct recorder;

/* From host.ttft, the pieces are host-000001.ttft and so on. clash is for a whole capture. */
int recorder_open(const char *path, struct rotation rotation, enum if_exists if_exists,
		  struct recorder **recorder);
/* After a failure it writes no more, and repeats the error. */
int recorder_write(struct recorder *recorder, const struct event *event);
/* NULL gives 0. */
int recorder_close(struct recorder *recorder);
