/* Warnings about what a run missed or left behind. Each is one line: the cause, and then a hint. */
#pragma once

#include "capture/event.h"

#define WARNING_TEXT_BYTES 256

_Static_assert(WARNING_CODES <= 64, "each warning has a bit");

/* All zeros is none. */
struct warnings {
	uint64_t seen;					     /* a bit for each enum warning */
	char subjects[WARNING_CODES][WARNING_SUBJECT_BYTES]; /* what goes in each message's %s */
};

void warnings_add(struct warnings *warnings, enum warning warning);
void warnings_add_about(struct warnings *warnings, enum warning warning, const char *subject);
/* Takes an EVENT_WARNING. */
void warnings_take(struct warnings *warnings, const struct event *event);

static inline bool warnings_has(const struct warnings *warnings, enum warning warning)
{
	return warnings->seen >> warning & 1;
}

/*
 * Writes the warning's message into text and returns that, or NULL if the run has no such warning.
 */
const char *warnings_text(const struct warnings *warnings, enum warning warning,
			  char text[WARNING_TEXT_BYTES]);
