/* The end of the pipeline, live or replayed: records are filtered, counted and written. */
#pragma once

#include "output/text/view.h"
#include "session/exit_code.h"
#include "session/options.h"
#include "session/outlet.h"

struct results {
	const struct options *options;
	bool live;
	bool has_old_content;	/* the -o file still has its content from before this run */
	bool capture_is_stream; /* checked at the start, since the confined parser cannot stat() */
	struct outlet outlet;
	int64_t patience_ns; /* at the end, with a reader that takes nothing */
	struct output output;
	struct summary summary;
	struct groups groups;
	struct attainment attainment;
	struct tenants tenants;
	struct incidents incidents;
	struct hops *hops; /* the caller's, or NULL; set it after results_open() */
	struct profile *profile;
	struct advisor *advisor;
	struct view *view;
	int64_t filtered_out;
	uint64_t warnings_logged; /* for log_warnings() */
	enum exit_code verdict;	  /* of the SLOs; set by results_close() */
	int error;		  /* it ends the run, and has been logged */
};

/* Opens the -o file. A live run can still fail to start, so it does not empty the file yet. */
int results_open(struct results *results, const struct options *options, bool live);
/* Empties the -o file. The first write does so too. */
void results_begin(struct results *results);
/* For a run that failed before it had results: leaves the -o file's old content in place. */
void results_keep_old_content(struct results *results, int error);
/* A record_handler. */
bool results_take(void *results, const struct record *record, const struct run *run);
/* For timeline_watch(). */
struct watcher results_watcher(struct results *results);
/* Notices a failed write, and redraws the live view if that is due. Call this on every tick. */
void results_refresh(struct results *results, int64_t now_ns);
bool results_want_more(const struct results *results);
/* Writes the summary if there are runs, closes the file, and returns the first write error. */
int results_close(struct results *results, const struct run *const *runs, size_t run_count);

/* Logs each of the run's warnings that has no bit in *logged yet, and sets its bit. */
void log_warnings(const struct run *run, bool with_pid, uint64_t *logged);
