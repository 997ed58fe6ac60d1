/*
 * Lets each piece of a rotated capture be read without the pieces before it.
 *
 * Some events stay true long after they are sent: the run's conditions, its warnings, and the names
 * that ids of kernels and stack frames stand for. A checkpoint holds the latest of each such event.
 * The recorder starts every piece with an EVENT_PIECE, which counts the checkpoint's events, and
 * then those events, dated at the start of the piece. Read alone, a piece then looks like a trace
 * that began at that moment. When pieces are read in sequence, chain.h skips each later piece's
 * checkpoint, so the events are exactly those of one unrotated file.
 */
#pragma once

#include "capture/event.h"

/* Past this, events about new ids are left out. */
#define MAX_CHECKPOINT_BYTES (64 * MIB)

/* All zeros is empty. */
struct checkpoint {
	struct saved_event *by_kind[EVENT_KINDS];
	size_t count, bytes;
};

/* Takes every event, and keeps those that stay true. */
void checkpoint_take(struct checkpoint *checkpoint, const struct event *event);
/* Sends checkpoint->count events, as a trace that began at time_ns would have had them. */
void checkpoint_send(const struct checkpoint *checkpoint, int64_t time_ns,
		     const struct event_sink *sink);
void checkpoint_free(struct checkpoint *checkpoint);
