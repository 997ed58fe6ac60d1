/* One stream of HTTP/2: an exchange, or a call of Triton's that can hold many. */
#pragma once

#include "base/table.h"
#include "wire/http/exchange.h"

/* Set the first two, and leave the rest zero. */
struct stream {
	uint32_t id;
	struct connection *connection;
	enum {
		STREAM_IGNORED,
		STREAM_UNKNOWN_PATH, /* its path is not known, and its body has yet to show what it
					is */
		STREAM_EXCHANGE,
		STREAM_TRITON,
	} kind;
	bool request_has_ended, has_reply;
	struct head head; /* of the request */
	struct exchange exchange;
	struct triton *triton;
	UT_hash_handle hh;
};

void stream_open(struct stream *stream, const struct head *head, struct byte_times first);
/* For one that was opened before the trace. */
void stream_join(struct stream *stream);

/* It is a DATA frame. */
void stream_frame_begins(struct stream *stream, bool is_request);
void stream_request_bytes(struct stream *stream, const char *at, size_t size);
void stream_request_end(struct stream *stream, const char *end);
/* Takes trailers too. */
void stream_reply_head(struct stream *stream, const struct head *head, int64_t began_ns);
void stream_reply_bytes(struct stream *stream, const char *at, size_t size);
/* Bytes that may have been of its reply could not be read. */
void stream_missed_reply(struct stream *stream);
void stream_left(struct stream *stream, int64_t left_ns);
/* Frees all that it holds. It ignores whatever comes later. */
void stream_end(struct stream *stream, enum ending ending);
