/* What the parts of a Perfetto trace share. Times are on the clock of the events. */
#pragma once

#include "capture/event.h"
#include "cupti/records.h"
#include "output/perfetto/tracks.h"

/* The order of a capture's tracks. Requests come last, as many at once make a tall row. */
enum { ORDER_STALLS, ORDER_RANKS, ORDER_GPUS = 10000, ORDER_REQUESTS = 20000, ORDER_SENT };

/* The capture that is being drawn. */
struct sheet {
	struct tracks *tracks;
	char title[TRACK_NAME_BYTES];
	uint64_t group;
	int64_t since_ns, until_ns;

	struct ranks *ranks;
	struct streams *streams;
};

/* The track that holds all of its others. */
static inline uint64_t sheet_group(struct sheet *sheet)
{
	if (!sheet->group)
		sheet->group = track_new(sheet->tracks, 0, 0, sheet->title);
	return sheet->group;
}

static inline bool sheet_shows(const struct sheet *sheet, int64_t from_ns, int64_t until_ns)
{
	return until_ns >= sheet->since_ns && from_ns < sheet->until_ns;
}

/* The engine's steps and counters. */
void ranks_take(struct sheet *sheet, const struct event *event);
/* Writes the step that it was holding. */
void ranks_flush(struct sheet *sheet);
void ranks_free(struct ranks *ranks);

/* The GPUs' work. */
void streams_take_device(struct sheet *sheet, const struct event *event);
void streams_take_work(struct sheet *sheet, int64_t pid, const struct gpu_work *work,
		       const char *name);
void streams_free(struct streams *streams);
