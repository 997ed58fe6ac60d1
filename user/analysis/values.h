/* The text fields that hold one of a fixed set of values. */
#pragma once

#include "timeline/record.h"

#define MAX_FIELD_VALUES 64

/* Lists every value that the field can hold, and returns how many: 0 for free text. */
size_t field_values(enum field field, const char *values[MAX_FIELD_VALUES]);
