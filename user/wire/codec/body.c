/* Finds the JSON values in a body as it streams by. */
#include "wire/codec/body.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "base/warm.h"
#include "wire/codec/inflater.h"
#include "wire/codec/sse_pattern.h"

enum framing { FRAMING_UNDECIDED, FRAMING_JSON, FRAMING_SSE };
enum sse_field { SSE_FIELD_NAME, SSE_DATA, SSE_EVENT, SSE_OTHER };

struct word {
	char text[48];
	size_t size;
};

struct body {
	body_handler *handler;
	void *context;
	struct share *share;
	struct inflater *inflater;
	bool too_big;
	enum framing framing;
	struct condenser condenser;
	/* Refers to the last event's text, still in the condenser's buffer. */
	struct pattern pattern;

	enum sse_field field;
	struct word field_name, event_name;
	bool after_cr;
};

struct body *body_new(struct share *share, unsigned int keep_depth, bool compressed,
		      body_handler *handler, void *context)
{
	struct body *body = share_allocate(share, sizeof(*body));

	body->share = share;
	body->handler = handler;
	body->context = context;
	body->condenser.keep_depth = keep_depth;
	body->inflater = compressed ? inflater_new(share) : NULL;
	return body;
}

void body_free(struct body *body)
{
	if (!body)
		return;
	inflater_free(body->inflater);
	share_resize(body->share, body->condenser.json.capacity, 0);
	buffer_free(&body->condenser.json);
	share_free(body->share, body, sizeof(*body));
}

static void deliver(struct body *body, size_t unread_bytes)
{
	const struct buffer *text = &body->condenser.json;
	struct body_value value = {
		.sse_name = body->event_name.text,
		.is_done = text->size == 6 && !memcmp(text->data, "[DONE]", 6),
		.unread_bytes = body->inflater ? 0 : unread_bytes,
	};
	const jsmntok_t *token = NULL;

	body->too_big |= body->condenser.too_big;
	if (body->condenser.complete)
		value.json = json_parse(text);
	if (!body->too_big && (text->size || body->event_name.size))
		token = body->handler(body->context, &value).token;
	body->pattern = token && !body->event_name.size ?
				(struct pattern){ token->start, token->end, text->size } :
				(struct pattern){};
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
	} else if (!strcmp(name, "error")) { /* as llama.cpp reports an error */
		body->event_name = body->field_name;
	}
}

static const char *line_end(const char *at, const char *end)
{
	while (at < end && *at != '\n' && *at != '\r')
		at++;
	return at;
}

/* Delivers the next event without parsing, if it matches the pattern. Returns its size, or 0. */
static size_t take_by_pattern(struct body *body, const char *at, const char *end)
{
	if (body->field != SSE_FIELD_NAME || body->field_name.size || body->event_name.size ||
	    body->condenser.json.size)
		return 0;

	size_t size = pattern_match(&body->pattern, body->condenser.json.data, at, end - at);

	if (!size)
		return 0;
	body->after_cr = false;
	body->handler(body->context,
		      &(struct body_value){ .sse_name = "",
					    .matches_pattern = true,
					    .unread_bytes = body->inflater ? 0 : end - at - size });
	return size;
}

static void feed_sse(struct body *body, const char *at, const char *end)
{
	while (at < end) {
		size_t size = take_by_pattern(body, at, end);

		at += size;
		if (size)
			continue;

		char byte = *at++;
		bool ends_crlf = body->after_cr && byte == '\n';

		body->after_cr = byte == '\r';
		if (ends_crlf)
			continue;
		if (byte == '\r' || byte == '\n') {
			if (body->field == SSE_FIELD_NAME && !body->field_name.size)
				deliver(body, end - at);
			body->field = SSE_FIELD_NAME;
			body->field_name = (struct word){};
		} else if (body->field == SSE_DATA) {
			const char *start = at - 1;

			at = line_end(at, end);
			condense(&body->condenser, start, at - start);
		} else if (body->field == SSE_EVENT && byte != ' ') {
			add_to_word(&body->event_name, byte);
		} else if (body->field == SSE_FIELD_NAME && byte == ':') {
			begin_value(body);
		} else if (body->field == SSE_FIELD_NAME) {
			add_to_word(&body->field_name, byte);
		}
	}
}

static void feed_text(struct body *body, const char *at, const char *end)
{
	/* Skipped one byte at a time, because a byte-order mark can be split between two reads. */
	static const char ignored[] = " \t\r\n\x1e" BYTE_ORDER_MARK;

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

static int take_inflated(void *context, const char *inflated, size_t size)
{
	struct body *body = context;

	feed_text(body, inflated, inflated + size);
	return body->too_big ? -E2BIG : 0;
}

int body_feed(struct body *body, const char *data, size_t size)
{
	warm_use(body, sizeof(*body));
	warm_use(body->condenser.json.data, body->condenser.json.capacity);

	size_t old_bytes = body->condenser.json.capacity;
	int error = body->inflater ?
			    inflater_feed(body->inflater, data, size, take_inflated, body) :
			    take_inflated(body, data, size);

	share_resize(body->share, old_bytes, body->condenser.json.capacity);
	return error;
}

void body_finish(struct body *body)
{
	if (body->condenser.complete)
		deliver(body, 0);
}
