/*
 * The load on each engine over time, for the page's load.js.
 *
 * Each data-parallel rank has a track of what its steps report. A report holds until the next one.
 * An engine that has frozen reports nothing, and some engines never report their queue. So each
 * server also has a track of ttft's own count of the jobs that have no token yet. Both kinds of
 * track note their silences: long times with no step, although there was work to do.
 *
 * A track is a fixed number of bins, each with the peak of every figure. When the run outgrows
 * them, pairs of bins are merged.
 */
#pragma once

#include "output/json/writer.h"
#include "output/output.h"

#define MAX_LOAD_TRACKS 256
#define LOAD_BINS 2048

struct html_load;

struct html_load *html_load_new(void);
void html_load_free(struct html_load *load);
/* Takes what a watcher's after_event gets. Of the filter, only its bounds on time apply. */
void html_load_take(struct html_load *load, const struct filter *filter, const struct event *event,
		    const struct run *run, const struct jobs *jobs);
void html_load_put(struct json *json, const char *key, struct html_load *load,
		   const struct totals *totals);
