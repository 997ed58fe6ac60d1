/* What the files that draw a Perfetto trace share. Times are on the clock of the events. */
#pragma once

#include "capture/event.h"
#include "cupti/records.h"
#include "output/perfetto/tracks.h"

/* The order of a capture's tracks. Requests come last, because concurrent ones make a tall row. */
enum {
	ORDER_STALLS,
	ORDER_CALLS,
	ORDER_RANKS,
	ORDER_GPUS = 10000,
	ORDER_REQUESTS = 20000,
	ORDER_SENT
};

/* The tracks of the capture that is being drawn, and the span of time to draw. */
struct canvas {
	struct tracks *tracks;
	char title[TRACK_NAME_BYTES];
	uint64_t group;
	int64_t since_ns, until_ns;

	struct ranks *ranks;
	struct streams *streams;
};

/* The parent of all the capture's tracks. It is created on first use. */
static inline uint64_t canvas_group(struct canvas *canvas)
{
	if (!canvas->group)
		canvas->group = track_new(canvas->tracks, 0, 0, canvas->title);
	return canvas->group;
}

static inline bool canvas_shows(const struct canvas *canvas, int64_t from_ns, int64_t until_ns)
{
	return until_ns >= canvas->since_ns && from_ns < canvas->until_ns;
}

/* steps.c draws each rank's steps and counters. */
void ranks_take(struct canvas *canvas, const struct event *event);
/* Draws the pending step, if there is one. */
void ranks_flush(struct canvas *canvas);
void ranks_free(struct ranks *ranks);

/* gpu.c draws the kernels and copies of each GPU stream. */
void streams_take_device(struct canvas *canvas, const struct event *event);
void streams_take_work(struct canvas *canvas, int64_t pid, const struct gpu_work *work,
		       const char *name);
void streams_free(struct streams *streams);
