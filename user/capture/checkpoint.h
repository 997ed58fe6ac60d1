/*
 * The events that go on holding true: a run's conditions, its warnings, and what its ids stand for.
 * Told again, they let a piece of a capture be read without those before it.
 */
#pragma once

#include "capture/event.h"

#define MAX_CHECKPOINT_BYTES (64 * MIB)

/* All zeros is empty. */
struct checkpoint {
	struct saved_event *by_kind[EVENT_KINDS];
	size_t count, bytes;
};

/* Takes any event. */
void checkpoint_take(struct checkpoint *checkpoint, const struct event *event);
/* Sends count events, as a trace that began at that time would have had them. */
void checkpoint_send(const struct checkpoint *checkpoint, int64_t time_ns,
		     const struct event_sink *sink);
void checkpoint_free(struct checkpoint *checkpoint);
