/* The end of the pipeline, live or replayed: records are filtered, counted and written. */
#pragma once

#include "output/text/view.h"
#include "session/exit_code.h"
#include "session/options.h"

struct results {
	const struct options *options;
	bool live;
	bool has_earlier; /* the file of -o still holds what it held before this run */
	bool capture_is_stream; /* found out early, since a confined process cannot stat() */
	struct output output;
	struct summary summary;
	struct groups groups;
	struct attainment attainment;
	struct profile *profile;
	struct view *view;
	int64_t filtered_out;
	uint64_t warnings_logged; /* for log_warnings() */
	enum exit_code verdict;	  /* of the SLOs, once it is closed */
	int error;		  /* of the first write that failed, which has been logged */
};

/* A live run can still fail to start, so its file is not emptied yet. */
int results_open(struct results *results, const struct options *options, bool live);
/* Empties that file. The first write does so too. */
void results_begin(struct results *results);
/* For a run that failed before it had results: earlier ones in that file are not replaced. */
void results_keep_earlier(struct results *results, int error);
/* A record_handler. */
bool results_take(void *results, const struct record *record, const struct run *run);
/* For timeline_watch(). */
struct watcher results_watcher(struct results *results);
/* A live run calls it often, to keep a terminal's view fresh. */
void results_refresh(struct results *results, int64_t now_ns);
bool results_want_more(const struct results *results);
/* Writes the summary if there are runs, and returns the error. */
int results_close(struct results *results, const struct run *const *runs, size_t run_count);

/* Warns of those of the run's notes that have no bit in told yet. */
void log_warnings(const struct run *run, bool names_pid, uint64_t *told);
