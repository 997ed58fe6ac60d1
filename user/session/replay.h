/* Reads a capture into records. Errors are logged. */
#pragma once

#include "capture/chain.h"
#include "timeline/timeline.h"

/* Zero this before replay_open(). */
struct replay {
	struct chain_reader reader;
	struct timeline *timeline;
	struct watcher watcher; /* may be set before replay_run() */
};

int replay_open(struct replay *replay, struct chain capture);
/* Passes each record to handler. Ends early once *stop is not 0; stop may be NULL. */
int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop);
void replay_free(struct replay *replay);

/* Finds the Unix times that a capture covers. Returns false, and logs nothing, if it cannot. */
bool replay_period(const char *path, int64_t *from_ns, int64_t *until_ns);
