/*
 * The events that go on holding true: a run's conditions, its warnings, and what its ids stand for.
 * Told again, they let a piece of a capture be read without those before it.
 */
#pragma once

#include "capture/event.h"

#define MAX_RECAP_BYTES (64 * MIB)

/* All zeros is empty. */
struct recap {
	struct fact *by_kind[EVENT_KINDS];
	size_t count, bytes;
};

/* Takes any event. */
void recap_take(struct recap *recap, const struct event *event);
/* Sends count events, as a trace that began at that time would have had them. */
void recap_tell(const struct recap *recap, int64_t time_ns, const struct event_sink *sink);
void recap_free(struct recap *recap);
