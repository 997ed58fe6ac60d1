/*
 * Groups the files that the user named into chains, and reads each chain as one capture. A chain is
 * either one whole capture, or consecutive pieces of a rotated capture.
 */
#pragma once

#include "capture/capture.h"

struct chain {
	const char *path;   /* the first file */
	char *const *later; /* the pieces that follow it, in order */
	size_t later_count;
};

/*
 * Fills in at most count chains, in the order in which they were first named, and returns how many.
 * The chains point into paths, which is reordered. After a missing piece, a new chain starts, with
 * a warning unless --keep-when left the gap.
 */
size_t chain_gather(char **paths, size_t count, struct chain *chains);

/* A file's EVENT_PIECE, or all zeros. A pipe cannot be read twice, so it counts as no piece. */
struct piece chain_peek(const char *path);

/* All zeros until chain_open(). */
struct chain_reader {
	struct chain left; /* the open file, and those still to be read */
	struct capture_reader *file;
};

/* These two are as capture_open() and capture_read(). */
int chain_open(struct chain_reader *reader, struct chain chain);
int chain_read(struct chain_reader *reader, struct event *event);
void chain_close(struct chain_reader *reader);
