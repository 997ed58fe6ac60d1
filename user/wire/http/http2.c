/* Follows the streams of one HTTP/2 connection, frame by frame. */
#include "wire/http/http2.h"

#include <errno.h>
#include <string.h>

#include "wire/http/frames.h"
#include "wire/http/hpack.h"
#include "wire/http/stream.h"

struct direction {
	struct frames frames;
	struct byte_times frame_began;
	struct hpack hpack;

	/* The first frame of the header block being read. block.stream is 0 between blocks. */
	struct frame block;
	struct byte_times block_began;
	struct head head;
};

struct http2 {
	struct connection connection;
	struct direction requests, replies;
	size_t preface_left_bytes;
	int unconfirmed_frames; /* frames still to be seen before HTTP/2 is confirmed */
	struct stream *streams;
	uint32_t first_id; /* streams with lower ids were opened before the trace */
	uint32_t last_id;
	uint32_t early_reply_id; /* the last stream whose reply was seen before its request */
};

static struct stream *find_stream(const struct http2 *http2, uint32_t id)
{
	struct stream *stream;

	HASH_FIND(hh, http2->streams, &id, sizeof(id), stream);
	return stream;
}

static struct stream *add_stream(struct http2 *http2, uint32_t id)
{
	if (HASH_COUNT(http2->streams) == MAX_STREAMS) {
		connection_send(&http2->connection,
				(struct event){ EVENT_WARNING, .warning = { WARNING_LIMIT } });
		return NULL;
	}

	struct stream *stream = share_allocate(&http2->connection.socket->share, sizeof(*stream));

	stream->id = id;
	stream->connection = &http2->connection;
	HASH_ADD(hh, http2->streams, id, sizeof(id), stream);
	return stream;
}

static void remove_stream(struct http2 *http2, struct stream *stream)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(http2->streams, stream);
	share_free(&http2->connection.socket->share, stream, sizeof(*stream));
}

/* A stream from before the trace stays in the table, or a late frame would join it again. */
static void close_stream(struct http2 *http2, struct stream *stream, enum ending ending)
{
	stream_end(stream, ending);
	if (stream->id >= http2->first_id)
		remove_stream(http2, stream);
}

static void close_streams_after(struct http2 *http2, uint32_t id, enum ending ending)
{
	struct stream *stream, *next;

	HASH_ITER(hh, http2->streams, stream, next)
	if (stream->id > id)
		close_stream(http2, stream, ending);
}

static void open_stream(struct http2 *http2, struct direction *requests)
{
	uint32_t id = requests->block.stream;

	if (id <= http2->last_id || !head_value(&requests->head, HEADER_METHOD))
		return;
	http2->first_id = MIN(http2->first_id, id);
	http2->last_id = id;

	struct stream *stream = add_stream(http2, id);

	if (!stream)
		return;
	stream_open(stream, &requests->head, requests->block_began);
	if (id <= http2->early_reply_id)
		close_stream(http2, stream, ENDING_LOST);
}

static void take_end_stream(struct http2 *http2, const struct frame *frame, bool is_request,
			    const char *end)
{
	struct stream *stream = find_stream(http2, frame->stream);

	if (!stream || !(frame->flags & NGHTTP2_FLAG_END_STREAM))
		return;
	if (is_request)
		stream_request_end(stream, end);
	else
		close_stream(http2, stream, ENDING_COMPLETE);
}

static void end_block(struct http2 *http2, struct direction *direction, const char *end)
{
	bool is_request = direction == &http2->requests;
	struct frame *block = &direction->block;
	struct stream *stream = find_stream(http2, block->stream);

	hpack_end_block(&direction->hpack, &direction->head);
	/* PUSH_PROMISE and pushed streams, which have even ids, matter only to HPACK's table. */
	if (block->type == NGHTTP2_HEADERS && block->stream & 1) {
		if (is_request && !stream)
			open_stream(http2, direction);
		else if (!is_request && stream)
			stream_reply_head(stream, &direction->head, direction->block_began.call_ns);
		else if (!is_request && block->stream > MAX(http2->last_id, http2->first_id))
			http2->early_reply_id = MAX(http2->early_reply_id, block->stream);
		take_end_stream(http2, block, is_request, end);
	}
	block->stream = 0;
}

static int begin_frame(struct http2 *http2, struct direction *direction)
{
	const struct frame *frame = &direction->frames.frame;

	if (direction->block.stream != (frame->type == NGHTTP2_CONTINUATION ? frame->stream : 0))
		return -EINVAL;
	http2->unconfirmed_frames -= http2->unconfirmed_frames > 0;
	if (frame->type == NGHTTP2_HEADERS || frame->type == NGHTTP2_PUSH_PROMISE) {
		direction->block = *frame;
		direction->block_began = direction->frame_began;
		memset(&direction->head, 0, sizeof(direction->head));
	}
	if (frame->type != NGHTTP2_DATA)
		return 0;

	struct stream *stream = find_stream(http2, frame->stream);

	if (!stream && frame->stream < http2->first_id && frame->length) {
		stream = add_stream(http2, frame->stream);
		if (stream)
			stream_join(stream);
	}
	if (stream)
		stream_frame_begins(stream, direction == &http2->requests);
	return 0;
}

static void take_content(struct http2 *http2, struct direction *direction, const char *at,
			 size_t size)
{
	const struct frame *frame = &direction->frames.frame;
	struct stream *stream =
		frame->type == NGHTTP2_DATA ? find_stream(http2, frame->stream) : NULL;

	if (direction->block.stream)
		hpack_feed(&direction->hpack, &direction->head, at, size);
	else if (stream && direction == &http2->requests)
		stream_request_bytes(stream, at, size);
	else if (stream)
		stream_reply_bytes(stream, at, size);
}

static void take_reset(struct http2 *http2, struct direction *direction)
{
	struct stream *stream = find_stream(http2, direction->frames.frame.stream);

	if (!stream)
		return;
	if (direction == &http2->requests)
		stream_left(stream, earliest_time_ns(direction->frame_began));
	close_stream(http2, stream, ENDING_CUT);
}

static void end_frame(struct http2 *http2, struct direction *direction, const char *end)
{
	const struct frame *frame = &direction->frames.frame;

	if (frame->flags & NGHTTP2_FLAG_END_HEADERS)
		end_block(http2, direction, end);
	else if (frame->type == NGHTTP2_DATA)
		take_end_stream(http2, frame, direction == &http2->requests, end);
	else if (frame->type == NGHTTP2_RST_STREAM)
		take_reset(http2, direction);
	else if (frame->type == NGHTTP2_GOAWAY && direction == &http2->replies)
		close_streams_after(http2, frame->named_stream, ENDING_CUT);
}

static int feed_frames(struct http2 *http2, struct direction *direction, const char *at,
		       const char *end)
{
	const struct connection *connection = &http2->connection;
	struct stream *stream, *next;

	for (const char *from = at;; from = at) {
		switch (frames_next(&direction->frames, &at, end)) {
		case FRAME_WANTS_MORE:
			return 0;
		case FRAME_INVALID:
			return -EINVAL;
		case FRAME_SKIPPED:
			if (direction == &http2->replies)
				HASH_ITER(hh, http2->streams, stream, next)
			stream_missed_reply(stream);
			break;
		case FRAME_STARTS:
			direction->frame_began =
				direction == &http2->requests ?
					connection_byte_times(connection, at) :
					(struct byte_times){ .call_ns = connection->now_ns };
			break;
		case FRAME_BEGUN:
			if (begin_frame(http2, direction))
				return -EINVAL;
			break;
		case FRAME_CONTENT:
			take_content(http2, direction, from, at - from);
			break;
		case FRAME_PASSED:
			break;
		case FRAME_ENDED:
			end_frame(http2, direction, at);
			break;
		}
	}
}

bool http2_continues_preface(const char *data, size_t size, size_t seen_bytes)
{
	return !memcmp(data, &NGHTTP2_CLIENT_MAGIC[seen_bytes],
		       MIN(size, NGHTTP2_CLIENT_MAGIC_LEN - seen_bytes));
}

static int feed(struct connection *connection, bool is_request, const char *data, size_t size)
{
	struct http2 *http2 = (struct http2 *)connection;
	int64_t last_exchange = *connection->socket->last_exchange;
	size_t preface_bytes = is_request ? MIN(size, http2->preface_left_bytes) : 0;

	if (!http2_continues_preface(data, preface_bytes,
				     NGHTTP2_CLIENT_MAGIC_LEN - http2->preface_left_bytes))
		return -EINVAL;
	http2->preface_left_bytes -= preface_bytes;

	int error = feed_frames(http2, is_request ? &http2->requests : &http2->replies,
				data + preface_bytes, data + size);

	if (*connection->socket->last_exchange != last_exchange)
		http2->unconfirmed_frames = 0;
	return error;
}

static void client_left(struct connection *connection, int64_t left_ns)
{
	struct stream *stream, *next;

	HASH_ITER(hh, ((struct http2 *)connection)->streams, stream, next)
	stream_left(stream, left_ns);
}

static void shut(struct connection *connection)
{
	close_streams_after((struct http2 *)connection, 0, ENDING_CUT);
}

static void close_http2(struct connection *connection, enum ending ending)
{
	struct http2 *http2 = (struct http2 *)connection;

	http2->first_id = 0;
	close_streams_after(http2, 0, ending);
	hpack_free(&http2->requests.hpack);
	hpack_free(&http2->replies.hpack);
	share_free(&connection->socket->share, http2, sizeof(*http2));
}

static struct http2 *allocate(struct http_socket *socket)
{
	static const struct http_version version = { feed, client_left, shut, close_http2 };
	struct http2 *http2 = share_allocate(&socket->share, sizeof(*http2));

	http2->connection = (struct connection){ &version, socket };
	http2->requests.hpack.share = http2->replies.hpack.share = &socket->share;
	return http2;
}

/* The server's first SETTINGS may have been missed. Nothing in that frame is needed. */
struct connection *http2_new(struct http_socket *socket, size_t seen_bytes)
{
	struct http2 *http2 = allocate(socket);

	http2->preface_left_bytes = NGHTTP2_CLIENT_MAGIC_LEN - seen_bytes;
	return &http2->connection;
}

struct connection *http2_join(struct http_socket *socket)
{
	struct http2 *http2 = allocate(socket);

	http2->requests.frames.is_searching = http2->replies.frames.is_searching = true;
	http2->requests.hpack.missed_earlier = http2->replies.hpack.missed_earlier = true;
	http2->unconfirmed_frames = CONFIRMING_FRAMES;
	http2->first_id = UINT32_MAX;
	return &http2->connection;
}

bool http2_is_confirmed(const struct connection *connection)
{
	const struct http2 *http2 = (const struct http2 *)connection;

	return !http2->preface_left_bytes && !http2->unconfirmed_frames;
}
