/*
 * One server's pipeline. Events enter at input, a merger puts them in time order, and they go
 * through a lookahead to the timeline and the capture. The timeline's records go to the results and
 * the exports, which all servers share. Each server has its own pipeline, because job ids and ranks
 * are unique only within a server.
 */
#pragma once

#include "capture/merger.h"
#include "capture/recorder.h"
#include "session/exports.h"
#include "session/lookahead.h"
#include "session/results.h"
#include "wire/sockets.h"

struct pipeline {
	struct event_sink input;
	struct timeline *timeline;
	char *capture_path;   /* or NULL */
	bool logs_pid;	      /* warnings name the pid, because there are other servers */
	struct unread unread; /* its server sets this */
	struct pipeline *prev, *next;

	struct results *results;
	struct exports *exports;
	struct retention *retention;
	struct merger *merger;
	struct lookahead *lookahead;
	struct hop_source *source;
	struct recorder *capture;
	bool at_limit;
	int64_t wall_offset_ns;
	uint64_t warnings_logged;
};

/*
 * capture_path may be NULL. The main pipeline is that of the target that the user chose, and its
 * capture has the name that the user gave. Check recorder_error() of its capture afterwards.
 */
struct pipeline *pipeline_open(struct results *results, struct exports *exports,
			       struct retention *retention, const char *capture_path, bool is_main);
/* Sends the first events of a run: this host, its clock and the labels. */
void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns);
/* Processes the events up to time_ns. The caller promises that no earlier event will come. */
void pipeline_advance(struct pipeline *pipeline, int64_t time_ns);
/* Takes in the last events. Do this for all pipelines that end together, before ending any. */
void pipeline_stop(struct pipeline *pipeline, int64_t end_ns);
/* Emits the last records, and closes the capture. It takes no more events afterwards. */
void pipeline_end(struct pipeline *pipeline, int64_t end_ns);
void pipeline_free(struct pipeline *pipeline);
