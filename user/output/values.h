/* How a record's values and field names are spelled, for all the formats. */
#pragma once

#include <stdio.h>

#include "timeline/record.h"

/* Writes a known value of any kind but text, without quotes. JSON and CSV both use this. */
void put_number(FILE *file, enum field_kind kind, int64_t number);
/* Writes the names of the fields that are estimates. */
void put_estimated(FILE *file, const struct record *record, const char *quote,
		   const char *separator);
/* Turns "socket_wait_ms" into "socket wait". An indented part omits its component's name. */
const char *label_of(char to[32], enum field field, bool indent);
