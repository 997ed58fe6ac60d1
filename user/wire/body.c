#include "wire/body.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum framing { FRAMING_UNDECIDED, FRAMING_JSON, FRAMING_SSE };
enum sse_field { SSE_NAMING, SSE_DATA, SSE_EVENT, SSE_OTHER };

struct word {
	char text[48];
	size_t size;
};

struct body {
	body_handler *handler;
	void *context;
	z_stream *zlib;
	size_t inflated_bytes;
	bool too_big;
	enum framing framing;
	struct condenser condenser;

	enum sse_field field;
	struct word field_name, event_name;
	bool after_cr;
};

struct body *body_new(unsigned int keep_depth, bool compressed, body_handler *handler,
		      void *context)
{
	struct body *body = xzalloc(sizeof(*body));

	body->handler = handler;
	body->context = context;
	body->condenser.keep_depth = keep_depth;
	if (compressed) {
		body->zlib = xzalloc(sizeof(*body->zlib));
		inflateInit2(body->zlib, AUTO_HEADER_WINDOW_BITS);
	}
	return body;
}

void body_free(struct body *body)
{
	if (!body)
		return;
	if (body->zlib)
		inflateEnd(body->zlib);
	free(body->zlib);
	buffer_free(&body->condenser.json);
	free(body);
}

static void deliver(struct body *body, size_t unread_bytes)
{
	const struct buffer *text = &body->condenser.json;
	struct body_value value = {
		.sse_name = body->event_name.text,
		.is_done = text->size == 6 && !memcmp(text->data, "[DONE]", 6),
		.unread_bytes = body->zlib ? 0 : unread_bytes,
	};

	body->too_big |= body->condenser.too_big;
	if (body->condenser.complete)
		value.json = json_parse(text);
	if (!body->too_big && (text->size || body->event_name.size))
		body->handler(body->context, &value);
	condenser_reset(&body->condenser);
	body->event_name = (struct word){};
}

static void feed_json(struct body *body, const char *at, const char *end)
{
	while (at < end) {
		/* Between values come line ends, NULs, or the separators of RFC 7464. */
		if (!body->condenser.depth && *at != '{' && *at != '[') {
			at++;
			continue;
		}
		at += condense(&body->condenser, at, end - at);
		if (body->condenser.complete)
			deliver(body, end - at);
	}
}

static void add_to_word(struct word *word, char byte)
{
	if (word->size < sizeof(word->text) - 1)
		word->text[word->size++] = byte;
}

static void begin_value(struct body *body)
{
	const char *name = body->field_name.text;

	body->field = !strcmp(name, "data") ? SSE_DATA : SSE_OTHER;
	if (!strcmp(name, "event")) {
		body->field = SSE_EVENT;
		body->event_name = (struct word){};
	} else if (!strcmp(name, "error")) { /* llama.cpp's way to report one */
		body->event_name = body->field_name;
	}
}

static const char *line_end(const char *at, const char *end)
{
	while (at < end && *at != '\n' && *at != '\r')
		at++;
	return at;
}

static void feed_sse(struct body *body, const char *at, const char *end)
{
	while (at < end) {
		char byte = *at++;
		bool ends_crlf = body->after_cr && byte == '\n';

		body->after_cr = byte == '\r';
		if (ends_crlf)
			continue;
		if (byte == '\r' || byte == '\n') {
			if (body->field == SSE_NAMING && !body->field_name.size)
				deliver(body, end - at);
			body->field = SSE_NAMING;
			body->field_name = (struct word){};
		} else if (body->field == SSE_DATA) {
			const char *start = at - 1;

			at = line_end(at, end);
			condense(&body->condenser, start, at - start);
		} else if (body->field == SSE_EVENT && byte != ' ') {
			add_to_word(&body->event_name, byte);
		} else if (body->field == SSE_NAMING && byte == ':') {
			begin_value(body);
		} else if (body->field == SSE_NAMING) {
			add_to_word(&body->field_name, byte);
		}
	}
}

static void feed_plain(struct body *body, const char *at, const char *end)
{
	static const char ignored[] = " \t\r\n\x1e\xef\xbb\xbf"; /* the last three are a BOM */

	while (!body->framing && at < end) {
		if (memchr(ignored, *at, sizeof(ignored)))
			at++;
		else
			body->framing = *at == '{' || *at == '[' ? FRAMING_JSON : FRAMING_SSE;
	}
	if (body->framing == FRAMING_JSON)
		feed_json(body, at, end);
	else
		feed_sse(body, at, end);
}

static int feed_compressed(struct body *body, const char *data, size_t size)
{
	z_stream *zlib = body->zlib;
	char plain[16 * KIB];

	zlib->next_in = (unsigned char *)data;
	zlib->avail_in = size;
	do {
		zlib->next_out = (unsigned char *)plain;
		zlib->avail_out = sizeof(plain);

		int status = inflate(zlib, Z_SYNC_FLUSH);

		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return -EINVAL;
		body->inflated_bytes += sizeof(plain) - zlib->avail_out;
		if (body->inflated_bytes > MAX_INFLATED_BYTES)
			return -E2BIG;
		feed_plain(body, plain, (const char *)zlib->next_out);
		if (status == Z_STREAM_END) /* another gzip member may follow */
			inflateReset(zlib);
	} while (zlib->avail_in || !zlib->avail_out);
	return 0;
}

int body_feed(struct body *body, const char *data, size_t size)
{
	int error = 0;

	if (body->zlib)
		error = feed_compressed(body, data, size);
	else
		feed_plain(body, data, data + size);
	return body->too_big ? -E2BIG : error;
}

void body_finish(struct body *body)
{
	if (body->condenser.complete)
		deliver(body, 0);
}
