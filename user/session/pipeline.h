/*
 * One server's way through the pipeline: its merger, its timeline and its capture. Job ids and
 * ranks mean something only within a server, so no two share one.
 */
#pragma once

#include "capture/merger.h"
#include "capture/recorder.h"
#include "session/exports.h"
#include "session/results.h"

struct pipeline {
	struct event_sink input;
	struct timeline *timeline;
	int error;	    /* of its capture, which has been logged */
	char *capture_path; /* or NULL */
	bool names_pid;	    /* in its warnings, as there are other servers */
	struct pipeline *prev, *next;

	struct results *results;
	struct exports *exports;
	struct merger *merger;
	struct recorder *capture;
	bool at_limit;
	int64_t wall_offset_ns;
	uint64_t warnings_logged;
};

/*
 * capture_path may be NULL. The main lane is that of the target that the user gave, and its capture
 * has the name that they gave. Errors are logged.
 */
int pipeline_open(struct results *results, struct exports *exports, const char *capture_path,
		  bool is_main, struct pipeline **pipeline);
/* Sends the first events of a run: this host, its clock and the labels. */
void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns);
/* No event before that time is still to come. */
void pipeline_advance(struct pipeline *pipeline, int64_t time_ns);
/* Gives the last records, and finishes the capture. Only its timeline's run is of use afterwards.
 */
void pipeline_end(struct pipeline *pipeline, int64_t end_ns);
void pipeline_free(struct pipeline *pipeline);
