/* Reads a capture into records. Errors are logged. */
#pragma once

#include "capture/chain.h"
#include "timeline/timeline.h"

/* All zeros before it is opened. */
struct replay {
	struct chain_reader reader;
	struct timeline *timeline;
	struct watcher watcher; /* may be set before it is run */
};

int replay_open(struct replay *replay, struct chain capture);
/* Gives all its records. stop may be NULL; it ends when that is not 0. */
int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop);
void replay_free(struct replay *replay);

/* Finds the Unix times that a capture covers. False, with nothing logged, if it shows none. */
bool replay_period(const char *path, int64_t *from_ns, int64_t *until_ns);
