/* The stages that every live command ends in: the merger, the timeline, the capture, the results.
 */
#pragma once

#include "capture/capture.h"
#include "capture/merger.h"
#include "cli/results.h"

struct pipeline {
	struct event_sink input;
	struct results results;
	struct merger *merger;
	struct timeline *timeline;
	struct capture_writer *capture;
	bool at_limit;
	int error;
	int64_t wall_offset_ns;
};

/* It must not move afterwards. Errors are logged. */
int pipeline_open(struct pipeline *pipeline, const struct options *options);
/* Sends the first events of a run: this host, its clock and the labels. */
void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns);
/* No event before that time is still to come. */
void pipeline_advance(struct pipeline *pipeline, int64_t time_ns);
bool pipeline_wants_more(const struct pipeline *pipeline);
/* Gives the last records and the summary, frees it, and returns the first error of any write, which
 * is negative, or else the exit code that the SLOs give. */
int pipeline_close(struct pipeline *pipeline, int64_t end_ns);

/* SIGINT, SIGTERM and SIGHUP are blocked from here on, and can be read from this descriptor. */
int stop_signals_fd(void);
