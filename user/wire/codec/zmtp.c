/* Parses ZMTP frames, and searches for their boundaries. */
#include "wire/codec/zmtp.h"

#include <stdlib.h>
#include <string.h>

#define FLAG_MORE 1
#define FLAG_LONG 2
#define FLAG_COMMAND 4
#define TAG_FRAME_BYTES 3

struct frame {
	int tag;
	bool more, is_command;
	size_t head_bytes; /* including the tag's frame */
	uint64_t size;
};

enum parse { PARSED, NEED_MORE, INVALID };

static enum parse parse_head(const unsigned char *at, size_t size, bool may_have_tag,
			     struct frame *frame)
{
	*frame = (struct frame){ .tag = -1 };
	if (may_have_tag && size >= 2 && at[0] == FLAG_MORE && at[1] == 1) {
		if (size < TAG_FRAME_BYTES)
			return NEED_MORE;
		frame->tag = at[2];
		frame->head_bytes = TAG_FRAME_BYTES;
	}
	if (size == frame->head_bytes)
		return NEED_MORE;

	unsigned char flags = at[frame->head_bytes++];
	size_t length_bytes = flags & FLAG_LONG ? 8 : 1;

	if (flags > (FLAG_COMMAND | FLAG_LONG))
		return INVALID;
	if (size - frame->head_bytes < length_bytes)
		return NEED_MORE;
	frame->more = flags & FLAG_MORE;
	frame->is_command = flags & FLAG_COMMAND;
	while (length_bytes--)
		frame->size = frame->size << 8 | at[frame->head_bytes++];
	return frame->size >> 40 ? INVALID : PARSED;
}

/* Decides whether a message of a known protocol starts here. */
static enum parse try_join(struct zmtp *stream, const struct frame *frame,
			   struct zmtp_message message, size_t available)
{
	if (frame->is_command || !frame->size || frame->size > MAX_ZMTP_JOIN_BYTES)
		return INVALID;
	message.size = MIN(frame->size, ZMTP_GLIMPSE_BYTES);
	if (available < message.size)
		return NEED_MORE;
	if (!stream->handler->recognise(stream->context, &message, false))
		return INVALID;
	message.size = frame->size;
	if (available < message.size)
		return NEED_MORE;
	stream->joined = stream->handler->recognise(stream->context, &message, true);
	return stream->joined ? PARSED : INVALID;
}

static void forget_awaiting(struct zmtp *stream)
{
	free((char *)stream->awaiting.body);
	stream->awaiting = (struct zmtp_message){};
}

static void take_body(struct zmtp *stream, const struct zmtp_message *message, bool has_more)
{
	stream->handler->take(stream->context, message);
	if (!has_more || !stream->wants_attachments || !message->size ||
	    message->size > MAX_ZMTP_ATTACHMENT_BYTES)
		return;
	stream->awaiting = *message;
	stream->awaiting.body = memcpy(xrealloc(NULL, message->size), message->body, message->size);
}

/* Returns how many bytes it consumed, or 0 to wait for more. */
static size_t step(struct zmtp *stream, const char *data, size_t size, int64_t time_ns)
{
	if (stream->skip_bytes) {
		size = MIN(size, stream->skip_bytes);
		stream->skip_bytes -= size;
		return size;
	}

	struct frame frame;
	enum parse result =
		parse_head((const unsigned char *)data, size, !stream->in_extra_frames, &frame);
	struct zmtp_message message = { frame.tag, data + frame.head_bytes, frame.size, time_ns };

	if (result == PARSED && !stream->joined)
		result = try_join(stream, &frame, message, size - frame.head_bytes);
	if (result == INVALID && stream->joined) {
		stream->joined = stream->in_extra_frames = false;
		forget_awaiting(stream);
		stream->handler->missed(stream->context, time_ns);
	}
	if (result != PARSED)
		return result == INVALID;

	bool is_body = !frame.is_command && !stream->in_extra_frames;
	bool is_attachment = !frame.is_command && stream->awaiting.body &&
			     frame.size <= MAX_ZMTP_ATTACHMENT_BYTES;

	if (is_body && frame.size > MAX_ZMTP_BODY_BYTES)
		stream->handler->missed(stream->context, time_ns);
	else if ((is_body || is_attachment) && size - frame.head_bytes < frame.size)
		return 0;
	else if (is_body)
		take_body(stream, &message, frame.more);
	else if (is_attachment)
		stream->handler->take_attachment(stream->context, &stream->awaiting, message.body,
						 message.size);
	if (!is_body)
		forget_awaiting(stream);
	if (!frame.is_command)
		stream->in_extra_frames = frame.more;
	stream->skip_bytes = frame.size;
	return frame.head_bytes;
}

void zmtp_feed(struct zmtp *stream, const char *data, size_t size, int64_t time_ns)
{
	struct buffer *pending = &stream->pending;
	size_t old_bytes = pending->size, at = 0;

	if (old_bytes) {
		buffer_append(pending, data, size);
		data = pending->data;
		size = pending->size;
	}
	for (size_t done = 1; done && at < size; at += done)
		done = step(stream, data + at, size - at,
			    at < old_bytes ? stream->pending_since_ns : time_ns);
	if (at >= old_bytes)
		stream->pending_since_ns = time_ns;
	if (at == size)
		buffer_free(pending);
	else if (old_bytes)
		buffer_drop_front(pending, at);
	else
		buffer_append(pending, data + at, size - at);
}

void zmtp_reset(struct zmtp *stream)
{
	buffer_free(&stream->pending);
	forget_awaiting(stream);
	*stream = (struct zmtp){ .handler = stream->handler, .context = stream->context };
}
