/*
 * Cuts an HTTP body into JSON values, whether it is one document, JSON lines or server-sent
 * events, and whether or not it is compressed. It tells which from the bytes, as servers
 * mislabel their streams.
 */
#pragma once

#include "wire/json.h"

/* Deflate can expand a thousandfold; this bounds the time that one body can take. */
#define MAX_INFLATED_BYTES (256 * MIB)
/* Has zlib take gzip's header, or its own. */
#define AUTO_HEADER_WINDOW_BITS (15 + 32)

struct body_value {
	struct json json;     /* nothing, if the event's data is not JSON */
	const char *sse_name; /* its "event" field, or "" */
	bool is_done;	      /* its data is [DONE] */
	size_t unread_bytes;  /* how many of the bytes being fed lie after it */
};

typedef void body_handler(void *context, const struct body_value *value);

struct body;

/* Containers deeper than keep_depth come out empty. */
struct body *body_new(unsigned int keep_depth, bool compressed, body_handler *handler,
		      void *context);
void body_free(struct body *body);
/* Returns -EINVAL for bytes that do not inflate, or -E2BIG past a limit. */
int body_feed(struct body *body, const char *data, size_t size);
/* Gives a last event that lacks its blank line. */
void body_finish(struct body *body);
