/* The generation APIs: which paths they have, and what their stream events mean. */
#pragma once

#include "capture/event.h"
#include "wire/codec/body.h"

#define REQUEST_JSON_DEPTH 1
#define REPLY_JSON_DEPTH 5

struct dialect;

/* NULL if the path, which has no query, is not a generation request's. */
const struct dialect *dialect_for_path(const char *path);
/* For a request whose path is not known. Each event of its reply is read by its look. */
const struct dialect *dialect_unnamed(void);
/* Whether its path serves other kinds of request too. */
bool dialect_is_shared(const struct dialect *dialect);
/* For that, or for an unnamed one: whether a request's body is evidently a generation's. */
bool dialect_is_generation(const struct dialect *dialect, struct json body);
/* The well-known endpoint that another path ends in, or NULL. The rest of it may be a secret. */
const char *dialect_other_endpoint(const char *path);
/* Whether a request to it streams when it does not say. */
bool dialect_streams_by_default(const struct dialect *dialect);

/* What one reply has said so far. All zeros but for the first two. */
struct reply_reader {
	const struct dialect *dialect;
	struct event_sink sink;
	bool identified;
	int64_t last_choice, last_content; /* of the last chunk */
	size_t events_sent;
};

/*
 * Sends the events that the value holds, each a copy of stamp with its own kind and fields. Returns
 * as a body_handler does.
 */
struct json reply_read(struct reply_reader *reader, const struct body_value *value,
		       const struct event *stamp);
