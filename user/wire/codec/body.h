/*
 * Cuts an HTTP body into JSON values, whether it is one document, JSON lines or server-sent
 * events, and whether or not it is compressed. It tells which from the bytes, as servers
 * mislabel their streams.
 */
#pragma once

#include "wire/budget.h"
#include "wire/codec/json.h"

struct body_value {
	struct json json;     /* nothing, if the event's data is not JSON */
	const char *sse_name; /* its "event" field, or "" */
	bool is_done;	      /* its data is [DONE] */
	bool matches_pattern; /* but for the string that its handler named; json is then nothing */
	size_t unread_bytes;  /* how many of the bytes being fed lie after it */
};

/* It may return a string in the value that matters only in that it is not empty. Else nothing. */
typedef struct json body_handler(void *context, const struct body_value *value);

struct body;

/* Containers deeper than keep_depth come out empty. */
struct body *body_new(struct share *share, unsigned int keep_depth, bool compressed,
		      body_handler *handler, void *context);
void body_free(struct body *body);
/* Returns -EINVAL for bytes that do not inflate, or -E2BIG past a limit. */
int body_feed(struct body *body, const char *data, size_t size);
/* Gives a last event that lacks its blank line. */
void body_finish(struct body *body);
