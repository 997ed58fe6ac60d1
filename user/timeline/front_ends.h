/*
 * The processes that take HTTP requests, or that exchange messages with an engine. Most do both. A
 * server can have several.
 */
#pragma once

#include "base/table.h"
#include "engine/engine.h"
#include "timeline/check.h"
#include "timeline/history/stalls.h"
#include "timeline/join/cohorts.h"
#include "timeline/join/departures.h"
#include "timeline/router.h"
#include "timeline/withheld.h"

#define MAX_FRONT_ENDS 1024

struct front_end {
	/* Only front_ends.c writes these. */
	int64_t pid;
	const struct engine *engine; /* never NULL, but it has no name until it is recognised */
	int64_t channel_found_ns;
	int64_t channel_losses; /* how many times messages of its engine channel were missed */
	bool serves;	  /* it has read an HTTP request; if not, it may relay outputs to others */
	bool runs_jobs;	  /* it has exchanged messages about jobs with an engine */
	bool sends_marks; /* its engine has sent a mark that has a timestamp */
	bool has_outputs; /* a job that it submitted has had a token */

	/* Each of these is written only by the module that is named beside it. */
	struct cohorts cohorts;	      /* join/ */
	struct departures departures; /* join/ */
	struct reading_check reading; /* check.c */
	struct write_progress writes; /* withheld.c */
	struct routed_child child;    /* router.c */
	struct activity activity;     /* history/stalls.c */

	UT_hash_handle hh;
};

/* All zeros is an empty table. */
struct front_ends {
	struct front_end *all; /* by pid */
	struct front_end *last_found;
};

/* Finds or adds a front end. NULL if the table is full. */
struct front_end *front_ends_get(struct front_ends *front_ends, int64_t pid);
/* No request or group may still refer to it. */
void front_ends_remove(struct front_ends *front_ends, struct front_end *front_end);
void front_ends_free(struct front_ends *front_ends);
/* Takes an engine's event, from EVENT_CHANNEL on, that was seen in this front end. */
void front_ends_take(struct front_ends *front_ends, struct front_end *front_end,
		     const struct event *event);
/* Records of any socket may have been lost, up to this time. */
void front_ends_miss_events(struct front_ends *front_ends, int64_t until_ns);

/* Takes an EVENT_REQUEST. */
void front_end_note_request(struct front_end *front_end, const struct event *request);
/* These two are for the front end that submitted the job. A relay may have read the event. */
void front_end_note_mark(struct front_end *front_end, const struct event *mark);
void front_end_note_output(struct front_end *front_end);
