/*
 * Writes to a descriptor without making the caller wait. A trace must go on while a pipe is not
 * read, a terminal is paused or a disk is slow, so the data is queued, and a thread writes it.
 *
 * Until spools_use_threads() is called, each write is made at once. Only one thread may use a
 * spool.
 */
#pragma once

#include <stdio.h>

#include "base/base.h"

/* A spool fails with -ENOBUFS once it holds this much, or once a wait for it times out. */
#define MAX_SPOOLED_BYTES (64 * MIB)

struct spool_state {
	int64_t taken_bytes, written_bytes;
	int64_t stalled_ns; /* for how long it has held data and written none */
	int error;	    /* the first, after which nothing more is written */
};

struct spool;

void spools_use_threads(void);

/* Takes ownership of the descriptor. */
struct spool *spool_new(int fd);
/* Returns the spool's error, which may be that of an earlier write. No function here logs. */
int spool_write(struct spool *spool, const void *data, size_t size);
/* A stream that writes to the spool. Closing it leaves the spool open. */
FILE *spool_stream(struct spool *spool);
struct spool_state spool_state(struct spool *spool);
/* Waits until all is written, or the spool has been stalled for that long. Returns its error. */
int spool_drain(struct spool *spool, int64_t patience_ns);
/* Drops what is not yet written. Returns the error of close(). */
int spool_close(struct spool *spool);
