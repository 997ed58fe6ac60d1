/* Writes slices and counters as Perfetto's protobuf, a packet at a time. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"

#define TRACK_NAME_BYTES 160
#define MAX_SUBTRACKS 1024 /* in a row; beyond that, each slice gets a new track */

/* Set the file, and leave the rest zero. */
struct tracks {
	FILE *file;
	int64_t offset_ns; /* added to every time */
	uint64_t last_track, last_name;
	struct buffer packet, message, arguments, scratch;
};

/*
 * A row of slices that may overlap. Slices on one Perfetto track must nest, so overlapping slices
 * go on separate tracks with the same name, which the viewer draws as one row.
 */
struct row {
	uint64_t parent;
	int order;
	char name[TRACK_NAME_BYTES];
	struct buffer subtracks;
};

/* Writes the first packet, which sets the trace's clock to Unix time. */
void tracks_start(struct tracks *tracks, int64_t unix_ns);
void tracks_free(struct tracks *tracks);

/* These return the new track. A parent of 0 is none, and siblings are sorted by order. */
uint64_t track_new(struct tracks *tracks, uint64_t parent, int order, const char *name);
uint64_t track_new_counter(struct tracks *tracks, uint64_t parent, int order, const char *name);
/* Returns a track of the row that is free between those times, and reserves it. */
uint64_t row_take(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns);

/* Arguments for the next slice. NULL and UNKNOWN are left out. */
void argument_text(struct tracks *tracks, const char *key, const char *text);
void argument_count(struct tracks *tracks, const char *key, int64_t count);
void argument_real(struct tracks *tracks, const char *key, double number);
void argument_flag(struct tracks *tracks, const char *key, bool flag);

void slice_begin(struct tracks *tracks, uint64_t track, int64_t time_ns, const char *name);
void slice_end(struct tracks *tracks, uint64_t track, int64_t time_ns);
/* Writes a slice that has no children. */
void slice_put(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns,
	       const char *name);
/* The same, with a name that was written once by tracks_intern(). */
void slice_put_interned(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns,
			uint64_t name);
uint64_t tracks_intern(struct tracks *tracks, const char *name);
void counter_put(struct tracks *tracks, uint64_t track, int64_t time_ns, double value);
