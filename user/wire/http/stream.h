/* One HTTP/2 stream: an exchange, in JSON or gRPC, or a call to Triton that can hold many. */
#pragma once

#include "base/table.h"
#include "wire/http/exchange.h"

/* Set id and connection, and leave the rest zero. */
struct stream {
	uint32_t id;
	struct connection *connection;
	enum {
		STREAM_IGNORED,
		STREAM_UNKNOWN_PATH, /* its body has yet to show which kind it is */
		STREAM_EXCHANGE,
		STREAM_GRPC,
	} kind;
	bool request_has_ended, has_reply;
	struct head head; /* of the request */
	struct exchange exchange;
	/* A gRPC stream has one of these. With no path it has both, until one finds a request. */
	struct grpc_call *call;
	struct triton *triton;
	UT_hash_handle hh;
};

void stream_open(struct stream *stream, const struct head *head, struct byte_times first);
/* In place of stream_open(), for a stream that was opened before the trace. */
void stream_join(struct stream *stream);

/* A DATA frame of this stream begins. */
void stream_frame_begins(struct stream *stream, bool is_request);
void stream_request_bytes(struct stream *stream, const char *at, size_t size);
void stream_request_end(struct stream *stream, const char *end);
/* Takes the reply's head, or its trailers. */
void stream_reply_head(struct stream *stream, const struct head *head, int64_t began_ns);
void stream_reply_bytes(struct stream *stream, const char *at, size_t size);
/* Bytes were skipped that may have been part of this stream's reply. */
void stream_missed_reply(struct stream *stream);
void stream_left(struct stream *stream, int64_t left_ns);
/* Ends its exchanges and frees their memory. The stream ignores anything that comes later. */
void stream_end(struct stream *stream, enum ending ending);
