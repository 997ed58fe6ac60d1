/* Finds the pieces of rotated captures among some files, and reads each run of them as one. */
#pragma once

#include "capture/capture.h"

struct chain {
	const char *path;
	char *const *later; /* the pieces that follow it, in order */
	size_t later_count;
};

/*
 * Fills in at most count chains, in the order in which they were first named, and returns how many.
 * They point into paths, which it reorders. Any file but a piece is a chain of its own, and a
 * missing piece starts a new one, with a warning.
 */
size_t chain_gather(char **paths, size_t count, struct chain *chains);

/* All zeros before it is opened. */
struct chain_reader {
	struct chain left;
	struct capture_reader *file;
};

/* These two are as capture_open() and capture_read(). */
int chain_open(struct chain_reader *reader, struct chain chain);
int chain_read(struct chain_reader *reader, struct event *event);
void chain_close(struct chain_reader *reader);
