/* Decides what an HTTP/2 stream carries, and passes its heads and data on. */
#include "wire/http/stream.h"

#include <string.h>

#include "base/text.h"
#include "wire/http/grpc_call.h"
#include "wire/http/triton_call.h"

static void become_triton(struct stream *stream, enum triton_method method)
{
	stream->kind = STREAM_GRPC;
	stream->triton = triton_new(stream->connection, &stream->head, method);
}

static void become_call(struct stream *stream, const struct grpc_method *method)
{
	stream->kind = STREAM_GRPC;
	stream->call = grpc_call_new(&stream->exchange, &stream->head, method);
}

static void close_triton(struct stream *stream, enum ending ending)
{
	if (stream->triton)
		triton_close(stream->triton, ending);
	stream->triton = NULL;
}

void stream_open(struct stream *stream, const struct head *head, struct byte_times first)
{
	stream->head = *head;
	exchange_init(&stream->exchange, stream->connection, first);

	const char *path = head_path(&stream->head);
	bool is_post = !strcmp(head_value(head, HEADER_METHOD), "POST");
	enum triton_method method = triton_method_of(path);
	const struct grpc_method *grpc_method =
		grpc_method_for_path(stream->connection->socket->grpc_methods, path);

	if (!*path) {
		stream->kind = is_post ? STREAM_UNKNOWN_PATH : STREAM_IGNORED;
	} else if (method) {
		become_triton(stream, method);
	} else if (grpc_method) {
		become_call(stream, grpc_method);
	} else if (!starts_with(head_value(head, HEADER_CONTENT_TYPE) ?: "", "application/grpc")) {
		stream->kind = STREAM_EXCHANGE;
		exchange_request_head(&stream->exchange, &stream->head, is_post);
	}
}

/*
 * Only a Triton call is worth joining, because later requests can still arrive on it. Any other
 * stream's one request arrived unseen, which leaves nothing to measure.
 */
void stream_join(struct stream *stream)
{
	become_triton(stream, TRITON_JOINED);
}

void stream_frame_begins(struct stream *stream, bool is_request)
{
	if (stream->triton)
		triton_frame_begins(stream->triton, is_request);
}

void stream_request_bytes(struct stream *stream, const char *at, size_t size)
{
	if (stream->request_has_ended)
		return;
	/* A gRPC message begins with its compression flag, which is 0 or 1. */
	if (stream->kind == STREAM_UNKNOWN_PATH && (*at == 0 || *at == 1)) {
		become_triton(stream, TRITON_UNKNOWN_PATH);
		become_call(stream, NULL);
	} else if (stream->kind == STREAM_UNKNOWN_PATH) {
		stream->kind = STREAM_EXCHANGE;
		exchange_request_unknown_path(&stream->exchange, &stream->head);
	}
	if (stream->call)
		grpc_call_request_bytes(stream->call, at, size);
	if (stream->exchange.number)
		close_triton(stream, ENDING_LOST);
	if (stream->triton)
		triton_request_bytes(stream->triton, at, size);
	else if (stream->kind == STREAM_EXCHANGE)
		exchange_request_bytes(&stream->exchange, at, size);
}

void stream_request_end(struct stream *stream, const char *end)
{
	if (stream->kind == STREAM_EXCHANGE && !stream->request_has_ended)
		exchange_request_end(&stream->exchange, end);
	stream->request_has_ended = true;
}

void stream_reply_head(struct stream *stream, const struct head *head, int64_t began_ns)
{
	int64_t status = head_number(head, HEADER_STATUS);

	if (stream->triton) {
		triton_reply_head(stream->triton, head);
	} else if (stream->call) {
		grpc_call_reply_head(stream->call, head, began_ns);
	} else if (stream->kind == STREAM_EXCHANGE && status == 100) {
		exchange_continue(&stream->exchange);
	} else if (stream->kind == STREAM_EXCHANGE && status / 100 != 1 && !stream->has_reply) {
		stream->has_reply = true;
		exchange_reply_head(&stream->exchange, head, status,
				    head_value(head, HEADER_CONTENT_LENGTH), began_ns);
	}
}

void stream_reply_bytes(struct stream *stream, const char *at, size_t size)
{
	if (stream->triton)
		triton_reply_bytes(stream->triton, at, size);
	else if (stream->call)
		grpc_call_reply_bytes(stream->call, at, size);
	else if (stream->kind == STREAM_EXCHANGE && stream->has_reply)
		exchange_reply_bytes(&stream->exchange, at, size);
	else
		stream_missed_reply(stream);
}

void stream_missed_reply(struct stream *stream)
{
	if (stream->triton)
		triton_missed_reply(stream->triton);
	else
		stream_end(stream, ENDING_LOST);
}

void stream_left(struct stream *stream, int64_t left_ns)
{
	if (stream->triton)
		triton_left(stream->triton, left_ns);
	else if (stream->call || stream->kind == STREAM_EXCHANGE)
		exchange_left(&stream->exchange, left_ns);
}

void stream_end(struct stream *stream, enum ending ending)
{
	close_triton(stream, ending);
	if (stream->call)
		grpc_call_close(stream->call, ending);
	else if (stream->kind == STREAM_EXCHANGE)
		exchange_end(&stream->exchange, ending == ENDING_COMPLETE && !stream->has_reply ?
							ENDING_LOST :
							ending);
	stream->call = NULL;
	stream->kind = STREAM_IGNORED;
}
