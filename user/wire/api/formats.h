/*
 * The JSON formats in which generation APIs reply: where each keeps its tokens, finish reason, ids
 * and token counts. A format belongs to an API and not to a server, since other servers and proxies
 * copy an API. To add an API, add its format here and its path in routes.c.
 */
#pragma once

#include "wire/codec/json.h"

/* Alternative paths for json_get(), ending in NULL. The first path that holds something is used. */
#define PATHS(...) ((const char *const[]){ __VA_ARGS__, NULL })
typedef const char *const *paths_t;

/* In an API whose stream events have a "type", what the events of one type mean. */
struct typed_event {
	const char *type;
	paths_t reasoning, answer;
	bool is_last, is_error;
};

/* A NULL list means that the API has no such field. */
struct reply_format {
	/* reasoning, answer and finish_reason are within each item of an array "choices". */
	bool has_choices;
	/* Each event names its one choice in "index", and a whole reply may be an array of them. */
	bool has_index;
	const struct typed_event *types; /* ends with an empty row */
	paths_t reasoning, answer, finish_reason;
	paths_t is_last; /* a flag that is true in the last event */
	paths_t id, model;
	paths_t prompt_tokens, cached_tokens, output_tokens;
	/* Set if prompt_tokens leaves out tokens that are read from the cache or written to it. */
	paths_t cache_written_tokens;
};

extern const struct reply_format format_choices, format_token_ids, format_responses,
	format_messages, format_content_stop, format_response_done, format_generate;

/* Tells a reply's format from its fields, for a request whose path does not tell. */
const struct reply_format *format_guess(struct json root);
/* Whether any of the paths leads to a value. */
bool json_has_any(struct json value, paths_t paths);
