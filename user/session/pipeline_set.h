/*
 * What attach, run and bench send their events into: a pipeline for each server, and the results
 * and exports that the pipelines share.
 */
#pragma once

#include "session/pipeline.h"

struct pipeline_set {
	struct event_sink input; /* of the main pipeline; unset with --all, which has none */
	struct results results;
	struct exports exports;
	struct retention retention;
	struct pipeline *active;
	struct pipeline *ended; /* the most recent few, kept for the summary */
	int64_t events_lost;	/* across all servers; the caller adds to this */
	struct {
		int64_t servers, events_lost, events_late, over_limit, events_unsaved;
	} freed;		/* totals of the ended pipelines that were freed */
	bool can_name_captures; /* as options_can_name_captures() said at the start */
	int64_t looked_ns;	/* when the open requests were last looked at */
	int64_t judged_ns;	/* all the requests that came before this have had their records */
	int error;		/* it ends the trace */
	int capture_error;	/* the first, even if the trace went on */
};

/*
 * Opens the exports, the results and, without --all, the main pipeline. The set must not be moved
 * afterwards. Errors are logged; see exports_open() for -EDESTADDRREQ.
 */
int pipeline_set_open(struct pipeline_set *set, const struct options *options);
/* Calls pipeline_describe() for the main pipeline. */
void pipeline_set_describe(struct pipeline_set *set, const char *probes, int64_t time_ns);
/*
 * Adds a pipeline for a server that ttft discovered. If its capture cannot be created, returns
 * NULL, and pipeline_set_wants_more() becomes false.
 */
struct pipeline *pipeline_set_add(struct pipeline_set *set, int pid);
void pipeline_set_end(struct pipeline_set *set, struct pipeline *pipeline, int64_t end_ns);
/* Whether the next pipeline_set_advance() will look at the open requests, and at `unread`. */
bool pipeline_set_will_look(const struct pipeline_set *set, int64_t time_ns);
/* Calls pipeline_advance() for each pipeline, and keeps the exports, the view and the disk current.
 */
void pipeline_set_advance(struct pipeline_set *set, int64_t time_ns);
bool pipeline_set_wants_more(const struct pipeline_set *set);
/*
 * Writes the last records and the summary, and frees the set. Returns the first write error, which
 * is negative, or else the exit code that the SLOs give.
 */
int pipeline_set_close(struct pipeline_set *set, int64_t end_ns);
