/*
 * Writes JSON to a file as it is produced, and places the brackets and commas.
 *
 *	struct json json = { file };
 *
 *	json_begin_object(&json, NULL);
 *	json_count(&json, "requests", 2);
 *	json_begin_array(&json, "models");
 *	json_text(&json, NULL, "tiny");
 *	json_end(&json);
 *	json_end_line(&json);
 *
 * gives {"requests":2,"models":["tiny"]} and a line break. The key is NULL for an item of an
 * array, and for the outermost value.
 */
#pragma once

#include <stdio.h>

#include "timeline/record.h"

#define JSON_MAX_DEPTH 16

/* Set the file, and leave the rest zero. The writer takes no lock on the file. */
struct json {
	FILE *file;
	bool wants_break;
	size_t depth;
	struct json_level {
		char closer;
		bool has_items, one_per_line;
	} levels[JSON_MAX_DEPTH];
};

/* These three open a container, which json_end() closes. */
void json_begin_object(struct json *json, const char *key);
void json_begin_array(struct json *json, const char *key);
/* An array with a line break after each comma. */
void json_begin_lines(struct json *json, const char *key);
void json_end(struct json *json);
/* Closes the outermost container, and ends the line. */
void json_end_line(struct json *json);
/* Breaks the line before the next value or closing bracket, after any comma. */
void json_break(struct json *json);

void json_null(struct json *json, const char *key);
/* NULL gives null. Bytes that are not UTF-8 are replaced, and control characters are escaped. */
void json_text(struct json *json, const char *key, const char *text);
/* Has four decimals. NAN and the infinities give null. */
void json_real(struct json *json, const char *key, double number);
/* A value of a field's kind, other than text. UNKNOWN gives null, here and in the three below. */
void json_number(struct json *json, const char *key, enum field_kind kind, int64_t number);

static inline void json_count(struct json *json, const char *key, int64_t count)
{
	json_number(json, key, KIND_COUNT, count);
}

static inline void json_flag(struct json *json, const char *key, int64_t flag)
{
	json_number(json, key, KIND_FLAG, flag);
}

/* Takes microseconds, and writes milliseconds. */
static inline void json_duration(struct json *json, const char *key, int64_t us)
{
	json_number(json, key, KIND_DURATION, us);
}
