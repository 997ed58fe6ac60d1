/* What a run missed or left behind, each as one line for a person: the cause, and the cure. */
#pragma once

#include "capture/event.h"

#define WARNING_TEXT_BYTES 256

_Static_assert(WARNING_CODES <= 64, "each note has a bit");

/* All zeros is none. */
struct warnings {
	uint64_t seen;			  /* a bit for each enum note */
	char subjects[WARNING_CODES][48]; /* what a message names */
};

void warnings_add(struct warnings *warnings, enum warning warning);
void warnings_add_about(struct warnings *warnings, enum warning warning, const char *subject);
/* Takes an EVENT_WARNING. */
void warnings_take(struct warnings *warnings, const struct event *event);

static inline bool warnings_has(const struct warnings *warnings, enum warning warning)
{
	return warnings->seen >> warning & 1;
}

/* NULL if it has not been seen. */
const char *warnings_text(const struct warnings *warnings, enum warning warning,
			  char text[WARNING_TEXT_BYTES]);
