/*
 * Looks up fields in a condensed JSON value. A lookup that finds nothing returns an absent value,
 * which every function here accepts.
 */
#pragma once

#define JSMN_STRICT
#define JSMN_PARENT_LINKS
#ifndef COMPILE_JSMN
#define JSMN_HEADER
#endif
#include <jsmn.h>

#include "base/buffer.h"
#include "wire/codec/condense.h"

/* Room for any string that the condenser lets through. */
#define JSON_STRING_BYTES (MAX_STRING_BYTES + 8)

struct json {
	const char *text;
	const jsmntok_t *token; /* NULL for an absent value */
	const jsmntok_t *end;
};

/* Absent if text is not JSON. The result is valid while text is, and until the next parse. */
struct json json_parse(const struct buffer *text);

/* The path is keys and single-digit indexes with dots between, such as "choices.0.text". */
struct json json_get(struct json value, const char *path);
struct json json_item(struct json array, int index);

bool json_is_object(struct json value);
bool json_is_string(struct json value);
/* True for a string, array or object with something in it. */
bool json_has_content(struct json value);
/* Unescapes the string into `to` and returns that. NULL if the value is empty or not a string. */
const char *json_string(struct json value, char to[JSON_STRING_BYTES]);
/* A whole number that is not negative, or UNKNOWN. */
int64_t json_count(struct json value);
/* Reads a number of milliseconds. Returns nanoseconds, or UNKNOWN. */
int64_t json_milliseconds(struct json value);
/* 1 for true, 0 for false, and UNKNOWN for anything else. */
int64_t json_flag(struct json value);
