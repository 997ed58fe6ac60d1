/* The stages that every live command ends in: a lane for each server, the results and the exports.
 */
#pragma once

#include "session/pipeline.h"

struct pipeline_set {
	struct event_sink input; /* of its main lane; with --all it starts with none */
	struct results results;
	struct exports exports;
	struct pipeline *active;
	struct pipeline *ended; /* the latest few, for the summary */
	int64_t events_lost;	/* on the whole host, for its owner to add to */
	struct {
		int64_t servers, events_lost, events_late, over_limit;
	} forgotten;		/* of the lanes that ended before those */
	bool can_name_captures; /* after the one that -w names */
	int error;
};

/* It must not move afterwards. Errors are logged, and are as exports_open() gives them. */
int pipeline_set_open(struct pipeline_set *set, const struct options *options);
/* As pipeline_describe(), for its main lane. */
void pipeline_set_describe(struct pipeline_set *set, const char *probes, int64_t time_ns);
/*
 * For a server that ttft has found by itself. If its capture cannot be made it gives NULL, and the
 * pipeline wants no more.
 */
struct pipeline *pipeline_set_add(struct pipeline_set *set, int pid);
void pipeline_set_end(struct pipeline_set *set, struct pipeline *pipeline, int64_t end_ns);
/* No event before that time is still to come. */
void pipeline_set_advance(struct pipeline_set *set, int64_t time_ns);
bool pipeline_set_wants_more(const struct pipeline_set *set);
/* Gives the last records and the summary, frees it, and returns the first error of any write, which
 * is negative, or else the exit code that the SLOs give. */
int pipeline_set_close(struct pipeline_set *set, int64_t end_ns);
