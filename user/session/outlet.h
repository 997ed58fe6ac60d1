/*
 * The file that the results go to. In a live trace it is spooled, and so is standard error. When
 * the reader falls far behind, whole rows are dropped and counted.
 */
#pragma once

#include "base/buffer.h"
#include "base/spool.h"

struct outlet {
	FILE *file;
	int fd;
	const char *name;      /* for messages */
	int error;	       /* of the first write that failed; already logged */
	bool has_skipped_rows; /* the trace went on without them */
	int64_t dropped_rows;

	struct spool *spool;
	struct buffer row_ends; /* int64_t: the offset after each row that may not be written yet */
};

/* "-" is standard output. Errors are logged. */
int outlet_open(struct outlet *outlet, const char *path);
/* From now on no write waits, here, in a capture or on standard error. It starts threads. */
void outlet_stop_waiting(struct outlet *outlet);
/* Takes 0 or a negative errno. Logs the first error. */
void outlet_check(struct outlet *outlet, int error);
/* Picks up the error of a write that the thread has made since. */
void outlet_poll(struct outlet *outlet);

/* Returns false, and counts the row, if it is to be dropped. */
bool outlet_begin_row(struct outlet *outlet);
void outlet_end_row(struct outlet *outlet);
/* Whether all that it was given has been written. */
bool outlet_is_idle(const struct outlet *outlet);

/*
 * Waits for the reader while it takes data, and up to patience_ns while it does not. Giving up is
 * an error only for a document, which is of no use without its end. Returns the first error.
 */
int outlet_close(struct outlet *outlet, int64_t patience_ns, bool is_document);
