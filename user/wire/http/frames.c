/* Checks HTTP/2 frame headers, and steps through their payloads. */
#include "wire/http/frames.h"

#include <string.h>

/* A search rejects longer frames: they are rare, and a false match would hide all their bytes. */
#define USUAL_FRAME_BYTES (16 * KIB)
#define PRIORITY_BYTES 5
#define STREAM_ID_BYTES 4
#define STREAM_ID_MASK 0x7fffffff

enum place { ON_STREAM = 1, ON_CONNECTION = 2 };

static const struct rule {
	uint8_t places, flags;
	uint32_t least_bytes, most_bytes;
} rules[] = {
	[NGHTTP2_DATA] = { ON_STREAM, NGHTTP2_FLAG_END_STREAM | NGHTTP2_FLAG_PADDED, 0, ~0U },
	[NGHTTP2_HEADERS] = { ON_STREAM,
			      NGHTTP2_FLAG_END_STREAM | NGHTTP2_FLAG_END_HEADERS |
				      NGHTTP2_FLAG_PADDED | NGHTTP2_FLAG_PRIORITY,
			      0, ~0U },
	[NGHTTP2_PRIORITY] = { ON_STREAM, 0, PRIORITY_BYTES, PRIORITY_BYTES },
	[NGHTTP2_RST_STREAM] = { ON_STREAM, 0, 4, 4 },
	[NGHTTP2_SETTINGS] = { ON_CONNECTION, NGHTTP2_FLAG_ACK, 0, ~0U },
	[NGHTTP2_PUSH_PROMISE] = { ON_STREAM, NGHTTP2_FLAG_END_HEADERS | NGHTTP2_FLAG_PADDED,
				   STREAM_ID_BYTES, ~0U },
	[NGHTTP2_PING] = { ON_CONNECTION, NGHTTP2_FLAG_ACK, 8, 8 },
	[NGHTTP2_GOAWAY] = { ON_CONNECTION, 0, 8, ~0U },
	[NGHTTP2_WINDOW_UPDATE] = { ON_STREAM | ON_CONNECTION, 0, 4, 4 },
	[NGHTTP2_CONTINUATION] = { ON_STREAM, NGHTTP2_FLAG_END_HEADERS, 0, ~0U },
};

static struct frame decode(const uint8_t *h)
{
	return (struct frame){ .length = h[0] << 16 | h[1] << 8 | h[2],
			       .type = h[3],
			       .flags = h[4],
			       .stream = (h[5] & 0x7f) << 24 | h[6] << 16 | h[7] << 8 | h[8] };
}

/* A receiver must ignore the types and flags that it does not know. */
static bool is_valid(const struct frame *frame)
{
	if (frame->type >= ARRAY_SIZE(rules))
		return true;

	const struct rule *rule = &rules[frame->type];

	return rule->places & (frame->stream ? ON_STREAM : ON_CONNECTION) &&
	       frame->length >= rule->least_bytes && frame->length <= rule->most_bytes;
}

static bool is_usual(const struct frame *frame)
{
	return frame->type < ARRAY_SIZE(rules) && is_valid(frame) &&
	       !(frame->flags & ~rules[frame->type].flags) && (!frame->stream || frame->stream & 1);
}

bool frames_could_start(const char *data, size_t size)
{
	if (size < FRAME_HEADER_BYTES)
		return false;

	struct frame frame = decode((const uint8_t *)data);

	return is_usual(&frame) && frame.type != NGHTTP2_CONTINUATION &&
	       frame.length <= USUAL_FRAME_BYTES && (frame.length || frame.flags);
}

/* What comes before the content: the padding's length, a priority, or another stream's id. */
static uint32_t preamble_bytes(const struct frame *frame)
{
	return !!(frame->flags & NGHTTP2_FLAG_PADDED) +
	       (frame->flags & NGHTTP2_FLAG_PRIORITY ? PRIORITY_BYTES : 0) +
	       (frame->type == NGHTTP2_PUSH_PROMISE || frame->type == NGHTTP2_GOAWAY ?
			STREAM_ID_BYTES :
			0);
}

static enum frame_step take_header(struct frames *frames, const char **at, const char *end)
{
	struct frame *frame = &frames->frame;
	size_t size = MIN((size_t)(end - *at), FRAME_HEADER_BYTES - frames->taken_bytes);

	memcpy(frames->header + frames->taken_bytes, *at, size);
	*at += size;
	frames->taken_bytes += size;
	if (frames->taken_bytes < FRAME_HEADER_BYTES)
		return FRAME_WANTS_MORE;
	*frame = decode(frames->header);
	if (frames->unconfirmed_frames ? !is_usual(frame) : !is_valid(frame))
		return FRAME_INVALID;
	frame->flags &= frame->type < ARRAY_SIZE(rules) ? rules[frame->type].flags : 0;
	frames->unconfirmed_frames -= frames->unconfirmed_frames > 0;
	frames->taken_bytes = frames->padding_bytes = 0;
	frames->state = IN_PAYLOAD;
	return FRAME_BEGUN;
}

static enum frame_step take_payload(struct frames *frames, const char **at, const char *end)
{
	struct frame *frame = &frames->frame;
	uint32_t preamble = preamble_bytes(frame);

	if (preamble + frames->padding_bytes > frame->length)
		return FRAME_INVALID;
	if (frames->taken_bytes == frame->length) {
		frames->state = IN_NOTHING;
		return FRAME_ENDED;
	}
	if (*at == end)
		return FRAME_WANTS_MORE;
	if (frames->taken_bytes < preamble) {
		uint8_t byte = *(*at)++;

		if (!frames->taken_bytes++ && frame->flags & NGHTTP2_FLAG_PADDED)
			frames->padding_bytes = byte;
		frame->named_stream = (frame->named_stream << 8 | byte) & STREAM_ID_MASK;
		return FRAME_PASSED;
	}

	uint32_t content_end = frame->length - frames->padding_bytes;
	bool is_content = frames->taken_bytes < content_end;
	size_t size = MIN((size_t)(end - *at),
			  (is_content ? content_end : frame->length) - frames->taken_bytes);

	*at += size;
	frames->taken_bytes += size;
	return is_content ? FRAME_CONTENT : FRAME_PASSED;
}

enum frame_step frames_next(struct frames *frames, const char **at, const char *end)
{
	if (frames->state == IN_PAYLOAD)
		return take_payload(frames, at, end);
	if (*at == end)
		return FRAME_WANTS_MORE;
	if (frames->state == IN_HEADER)
		return take_header(frames, at, end);
	/* Senders write whole frames, so search only at the start of a read or write. */
	if (frames->is_searching && !frames_could_start(*at, end - *at)) {
		*at = end;
		return FRAME_SKIPPED;
	}
	if (frames->is_searching)
		frames->unconfirmed_frames = CONFIRMING_FRAMES;
	frames->is_searching = false;
	frames->taken_bytes = 0;
	frames->state = IN_HEADER;
	return FRAME_STARTS;
}
