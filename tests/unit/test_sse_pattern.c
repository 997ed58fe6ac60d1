/* The shortcut for server-sent events must give the same events as parsing them. */
#include "tests/unit/unit.h"

#include "capture/codec.h"
#include "wire/api/reply.h"

struct reading {
	struct reply_reader reader;
	struct buffer events;
	size_t shortcuts;
};

static void keep(void *reading, const struct event *event)
{
	event_encode(&((struct reading *)reading)->events, event, &(int64_t){ 0 });
}

static struct json read_value(void *context, const struct body_value *value)
{
	struct reading *reading = context;

	reading->shortcuts += value->matches_pattern;
	return reply_read(&reading->reader, value, &(struct event){});
}

static void read_stream(struct reading *reading, const struct buffer *stream, size_t piece_bytes)
{
	struct body *body = body_new(NULL, REPLY_JSON_DEPTH, false, read_value, reading);

	*reading = (struct reading){ { route_unknown(), { keep, reading } } };
	for (size_t at = 0; at < stream->size; at += piece_bytes)
		assert_int_equal(
			body_feed(body, stream->data + at, MIN(piece_bytes, stream->size - at)), 0);
	body_free(body);
}

/* The reference is fed a byte at a time, so that it never has a whole event to match. */
TEST(an_event_that_is_known_by_its_pattern_reads_as_if_parsed)
{
	static const char *const forms[] = {
		"data: {\"id\":\"a\",\"choices\":[{\"index\":1,\"delta\":{\"content\":\"%s\"}}]}\n\n",
		"data: {\"choices\":[{\"delta\":{\"reasoning\":\"%s\"},\"finish_reason\":null}]}\n\n",
		"data: {\"choices\":[{\"text\":\"%s\",\"finish_reason\":\"stop\"}]}\n\n",
		"data: {\"choices\":[{\"text\":\"b\"},{\"index\":1,\"text\":\"%s\"}]}\n\n",
		"data: {\"choices\":[{\"text\":\"%s\"}],\"usage\":{\"completion_tokens\":2}}\n\n",
		"data: {\"choices\": [{\"text\": \"%s\"}]}\r\n\r\n",
		"event: error\ndata: {\"content\":\"%s\",\"stop\":false}\n\n",
		"data: {\"content\":\"%s\",\"stop\":false}\n\n",
		"data: {\"content\":\"%s\",\"stop\":false}\n",
		": %s\n\n",
	};
	static const char *const tokens[] = {
		"a",	 " the",     "",    "\\n", "\\\"", "\\",    "\\u00e9",
		"\\u00", "\xc3\xa9", "\\x", "\t",  "\n\n", "a\\\\", "\",\"error\":\"b"
	};
	unsigned int seed = 1;
	size_t shortcuts = 0;

	for (int round = 0; round < 300; round++) {
		struct buffer stream = {};
		struct reading whole, cut;

		for (size_t i = 0, form = 0; i < 40; i++) {
			form = rand_r(&seed) % 4 ? form : rand_r(&seed) % ARRAY_SIZE(forms);
			stream.size += sprintf(buffer_reserve(&stream, 256), forms[form],
					       tokens[rand_r(&seed) % ARRAY_SIZE(tokens)]);
		}
		read_stream(&whole, &stream, stream.size);
		read_stream(&cut, &stream, 1);
		assert_int_equal(cut.shortcuts, 0);
		assert_int_equal(whole.events.size, cut.events.size);
		assert_memory_equal(whole.events.data, cut.events.data, cut.events.size);
		shortcuts += whole.shortcuts;
		buffer_free(&stream);
		buffer_free(&whole.events);
		buffer_free(&cut.events);
	}
	assert_true(shortcuts > 300);
}
