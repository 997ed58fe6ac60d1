/* What a run missed or left behind, each as one line for a person: the cause, and the cure. */
#pragma once

#include "capture/event.h"

#define NOTE_TEXT_BYTES 256

_Static_assert(NOTES <= 64, "each note has a bit");

/* All zeros is none. */
struct notes {
	uint64_t seen;		  /* a bit for each enum note */
	char subjects[NOTES][48]; /* what a message names */
};

void notes_add(struct notes *notes, enum note note);
void notes_add_about(struct notes *notes, enum note note, const char *subject);
/* Takes an EVENT_NOTE. */
void notes_take(struct notes *notes, const struct event *event);

static inline bool notes_has(const struct notes *notes, enum note note)
{
	return notes->seen >> note & 1;
}

/* NULL if it has not been seen. */
const char *notes_text(const struct notes *notes, enum note note, char text[NOTE_TEXT_BYTES]);
