/* What the parts of a Perfetto trace share. Times are on the clock of the events. */
#pragma once

#include "capture/event.h"
#include "cupti/records.h"
#include "output/tracks.h"

/* The order of a capture's tracks. Requests come last, as many at once make a tall row. */
enum { ORDER_HINDRANCES, ORDER_RANKS, ORDER_GPUS = 10000, ORDER_REQUESTS = 20000, ORDER_SENT };

/* The capture that is being drawn. */
struct scene {
	struct tracks *tracks;
	char title[TRACK_NAME_BYTES];
	uint64_t group;
	int64_t since_ns, until_ns;

	struct ranks *ranks;
	struct streams *streams;
};

/* The track that holds all of its others. */
static inline uint64_t scene_group(struct scene *scene)
{
	if (!scene->group)
		scene->group = track_new(scene->tracks, 0, 0, scene->title);
	return scene->group;
}

static inline bool scene_shows(const struct scene *scene, int64_t from_ns, int64_t until_ns)
{
	return until_ns >= scene->since_ns && from_ns < scene->until_ns;
}

/* The engine's steps and counters. */
void ranks_take(struct scene *scene, const struct event *event);
/* Writes the step that it was holding. */
void ranks_flush(struct scene *scene);
void ranks_free(struct ranks *ranks);

/* The GPUs' work. */
void streams_take_device(struct scene *scene, const struct event *event);
void streams_take_work(struct scene *scene, int64_t pid, const struct gpu_work *work,
		       const char *name);
void streams_free(struct streams *streams);
