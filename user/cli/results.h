/* The end of the pipeline, live or replayed: records are filtered, counted and written. */
#pragma once

#include "cli/options.h"

struct results {
	const struct options *options;
	bool live;
	struct output output;
	struct summary summary;
	uint64_t notes_told;
	int error; /* of the first write that failed, which has been logged */
};

int results_open(struct results *results, const struct options *options, bool live);
/* A record_handler. */
bool results_take(void *results, const struct record *record, const struct run *run);
bool results_want_more(const struct results *results);
/* Warns of the run's notes, once each. */
void results_tell_notes(struct results *results, const struct run *run);
/* Writes the summary if there are runs, and returns the error. */
int results_close(struct results *results, const struct run *const *runs, size_t run_count);
