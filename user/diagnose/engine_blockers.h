/* The part of an explanation's blockers that lies in the engine. Only explanation.c calls these. */
#pragma once

#include "diagnose/explanation.h"

/* Both append to a buffer of struct blocker. */
void engine_blockers_add(struct buffer *blockers, const struct record *record);
void stream_blockers_add(struct buffer *blockers, const struct record *record);
