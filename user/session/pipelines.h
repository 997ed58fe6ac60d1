/* The stages that every live command ends in: a lane for each server, the results and the exports.
 */
#pragma once

#include "session/pipeline.h"

struct pipeline {
	struct event_sink input; /* of its main lane; with --all it starts with none */
	struct results results;
	struct exports exports;
	struct lane *lanes;
	struct lane *ended;  /* the latest few, for the summary */
	int64_t events_lost; /* on the whole host, for its owner to add to */
	struct {
		int64_t lanes, events_lost, events_late, over_limit;
	} forgotten;		/* of the lanes that ended before those */
	bool can_name_captures; /* after the one that -w names */
	int error;
};

/* It must not move afterwards. Errors are logged, and are as exports_open() gives them. */
int pipeline_open(struct pipeline *pipeline, const struct options *options);
/* As lane_describe(), for its main lane. */
void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns);
/*
 * For a server that ttft has found by itself. If its capture cannot be made it gives NULL, and the
 * pipeline wants no more.
 */
struct lane *pipeline_add_lane(struct pipeline *pipeline, int pid);
void pipeline_end_lane(struct pipeline *pipeline, struct lane *lane, int64_t end_ns);
/* No event before that time is still to come. */
void pipeline_advance(struct pipeline *pipeline, int64_t time_ns);
bool pipeline_wants_more(const struct pipeline *pipeline);
/* Gives the last records and the summary, frees it, and returns the first error of any write, which
 * is negative, or else the exit code that the SLOs give. */
int pipeline_close(struct pipeline *pipeline, int64_t end_ns);

/* SIGINT, SIGTERM and SIGHUP are blocked from here on, and can be read from this descriptor. */
int stop_signals_fd(void);
