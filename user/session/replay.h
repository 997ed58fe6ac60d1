/* Reads a capture into records. Errors are logged. */
#pragma once

#include "analysis/hops.h"
#include "base/file.h"
#include "capture/chain.h"

/* Zero this before replay_open() or replay_scout(). */
struct replay {
	struct chain_reader reader;
	struct timeline *timeline;
	struct watcher watcher; /* may be set before replay_run() */
	/*
	 * If this is set before replay_run(), the records are linked to their other hops. Unless it
	 * is from replay_scout(), its hops must be live ones.
	 */
	struct hop_source *source;
	struct chain scouted; /* the capture, at a path that can be read again */
	char copy[FILE_COPY_NAME_BYTES];
};

int replay_open(struct replay *replay, struct chain capture);
/*
 * Takes the place of replay_open() for all the captures: reads each once, adds its hops and links
 * them, and leaves it open at its start.
 */
int replay_scout(struct replay *replays, const struct chain *captures, size_t count,
		 struct hops *hops);
/* Goes back to the start of a capture that was scouted. */
int replay_rewind(struct replay *replay);
/* Passes each record to handler. Ends early once *stop is not 0; stop may be NULL. */
int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop);
void replay_free(struct replay *replay);

/* Finds the Unix times that a capture covers. Returns false, and logs nothing, if it cannot. */
bool replay_period(const char *path, int64_t *from_ns, int64_t *until_ns);
