/* What a run missed or left behind, each as one line for a person: the cause, and the cure. */
#pragma once

#include "capture/event.h"

#define NOTE_TEXT_BYTES 256

/* All zeros is none. */
struct notes {
	uint64_t seen; /* a bit for each enum note */
	int64_t details[NOTES];
};

void notes_add(struct notes *notes, int64_t note, int64_t detail);
/* NULL if it has not been seen. */
const char *notes_text(const struct notes *notes, enum note note, char text[NOTE_TEXT_BYTES]);
