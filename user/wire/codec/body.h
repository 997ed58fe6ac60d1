/*
 * Cuts an HTTP body into JSON values. The body may be one document, JSON lines or server-sent
 * events, and may be compressed. Its first bytes decide the framing, because servers mislabel their
 * streams.
 */
#pragma once

#include "wire/budget.h"
#include "wire/codec/json.h"

struct body_value {
	struct json json;     /* absent if the event's data is not JSON */
	const char *sse_name; /* its "event" field, or "" */
	bool is_done;	      /* its data is [DONE] */
	bool matches_pattern; /* it was not parsed, and json is absent: see sse_pattern.h */
	size_t unread_bytes;  /* how many of the bytes being fed come after this value */
};

/*
 * Takes each value. If the handler cares only that one string in the value is not empty, it may
 * return that string: events that differ only there then come as matches_pattern. Otherwise it
 * returns an absent value.
 */
typedef struct json body_handler(void *context, const struct body_value *value);

struct body;

/* Containers deeper than keep_depth come out empty. */
struct body *body_new(struct share *share, unsigned int keep_depth, bool compressed,
		      body_handler *handler, void *context);
void body_free(struct body *body);
/* Returns -EINVAL for bytes that do not inflate, or -E2BIG past a limit. */
int body_feed(struct body *body, const char *data, size_t size);
/* Call at the end of the body, to deliver a last event that lacks its blank line. */
void body_finish(struct body *body);
