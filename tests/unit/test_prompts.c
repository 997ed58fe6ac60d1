/* How a prompt is taken from a body, and compared with earlier ones. */
#include <glob.h>

#include "engine/engine.h"
#include "tests/unit/unit.h"
#include "wire/prompt/text.h"

#define KEYS 20

static void fill(uint32_t *tokens, size_t count, unsigned short seed)
{
	unsigned short random[3] = { seed, 1, 2 };

	for (size_t i = 0; i < count; i++)
		tokens[i] = (uint32_t)nrand48(random) % 150000;
}

static struct prompt_match add_tokens(struct prompt_index *index, const uint32_t *tokens,
				      size_t count, uint64_t salt)
{
	return prompt_index_add(index, &(struct seen_prompt){ { (const char *)tokens, count * 4 },
							      .is_tokens = true,
							      .salt = salt });
}

static struct prompt_match add_text(struct prompt_index *index, const char *text)
{
	return prompt_index_add(index, &(struct seen_prompt){ { text, strlen(text) } });
}

TEST(the_token_at_which_two_prompts_part_is_exact_but_for_one_time_in_a_hundred)
{
	struct prompt_index *index = prompt_index_new(1);
	uint32_t tokens[500];
	int exact = 0;

	for (int at = 0; at < 500; at++) {
		fill(tokens, 500, (unsigned short)at);

		int64_t first = add_tokens(index, tokens, 500, 0).number;

		fill(tokens + at, 500 - at, (unsigned short)(1000 + at));

		struct prompt_match match = add_tokens(index, tokens, 500, 0);

		assert_in_range(match.shared, at, at + 2);
		assert_int_equal(match.parent, match.shared ? first : 0);
		assert_int_equal(match.repeated, 0);
		exact += match.shared == at;
	}
	assert_true(exact >= 495);
	prompt_index_free(index);
}

TEST(a_change_is_found_beside_the_prompt_that_it_changes_and_not_only_the_latest)
{
	struct prompt_index *index = prompt_index_new(1);
	uint32_t tokens[2000], other[2000];

	fill(tokens, 2000, 1);
	fill(other, 2000, 2);
	add_tokens(index, tokens, 2000, 0);
	add_tokens(index, other, 2000, 0);
	tokens[7]++;

	struct prompt_match match = add_tokens(index, tokens, 2000, 0);

	assert_int_equal(match.parent, 1);
	assert_int_equal(match.shared, 7);
	assert_in_range(match.steady, 1850, 1993);
	prompt_index_free(index);
}

TEST(a_document_in_the_same_place_after_another_prefix_is_no_steady_repeat)
{
	struct prompt_index *index = prompt_index_new(1);
	static const unsigned short documents[][2] = { { 1, 2 }, { 3, 4 }, { 1, 4 } };
	struct prompt_match match;
	uint32_t tokens[2000];

	for (size_t i = 0; i < ARRAY_SIZE(documents); i++) {
		fill(tokens, 1000, documents[i][0]);
		fill(tokens + 1000, 1000, documents[i][1]);
		match = add_tokens(index, tokens, 2000, 0);
	}
	assert_int_equal(match.shared, 1000);
	assert_int_equal(match.steady, 0);
	assert_in_range(match.repeated, 850, 1000);
	prompt_index_free(index);
}

TEST(prompts_with_different_salts_are_never_compared)
{
	struct prompt_index *index = prompt_index_new(1);
	uint32_t tokens[2000];

	fill(tokens, 2000, 1);
	assert_false(add_tokens(index, tokens, 2000, 0).has_new_salt);

	struct prompt_match match = add_tokens(index, tokens, 2000, 5);

	assert_true(match.has_new_salt);
	assert_int_equal(match.parent + match.shared + match.repeated + match.like, 0);
	match = add_tokens(index, tokens, 2000, 5);
	assert_false(match.has_new_salt);
	assert_int_equal(match.shared, 2000);
	prompt_index_free(index);
}

/* Text that says the same again and again has few different places to anchor at. */
TEST(text_is_found_again_after_a_tag_of_any_length_however_monotonous_it_is)
{
	static const char *const phrases[] = { "a", "word ", "You are a helpful assistant. " };
	char body[6000], text[6100];

	for (uint64_t key = 1; key <= KEYS; key++) {
		struct prompt_index *index = prompt_index_new(key);
		const char *phrase = phrases[key % ARRAY_SIZE(phrases)];

		for (size_t i = 0; i < sizeof(body); i++)
			body[i] = i + 1 < sizeof(body) ? phrase[i % strlen(phrase)] : '\0';
		for (int tag = 1; tag < 100000; tag *= 7) {
			snprintf(text, sizeof(text), "[%d] %s", tag, body);

			struct prompt_match match = add_text(index, text);

			assert_in_range(match.shared, 0, 4);
			if (tag == 1)
				assert_int_equal(match.repeated, 0);
			else
				assert_true(match.steady + match.alike > 5000);
		}
		prompt_index_free(index);
	}
}

/* Returns the text in a buffer that the next call reuses, or "" if there is none. */
static const char *text_of(const char *body, size_t piece_bytes, struct seen_prompt *prompt)
{
	static char copy[512];
	struct budget budget = {};
	struct share share = { &budget };
	struct prompt_text *text = prompt_text_new(&share);

	for (size_t at = 0, size = strlen(body); at < size; at += piece_bytes)
		prompt_text_feed(text, body + at, MIN(piece_bytes, size - at));
	*prompt = (struct seen_prompt){ { "", 0 } };
	prompt_text_finish(text, prompt);
	snprintf(copy, sizeof(copy), "%.*s", (int)prompt->content.size, prompt->content.data);
	prompt_text_free(text);
	assert_int_equal(budget.held_bytes, 0);
	return copy;
}

TEST(only_a_bodys_prompt_is_taken_in_the_order_of_a_template_however_the_body_is_cut)
{
	static const char body[] =
		" { \"user\": \"a\\\"}, \\\"prompt\\\": \\\\\", \"metadata\": {\"messages\": [1]},\n"
		"\"tools\" : [ {\"name\": \"f\"} ], \"model\": \"m\", \"messages\": [\n"
		"  {\"role\": \"system\", \"content\": \"Be \\\"brief\\\" \\\\\"},\n"
		"  {\"role\": \"user\", \"content\": \"a, b}\"} ], \"seed\": 7 }\n";
	struct seen_prompt prompt;

	for (size_t piece_bytes = 1; piece_bytes <= sizeof(body); piece_bytes++)
		assert_string_equal(
			text_of(body, piece_bytes, &prompt),
			"[{\"role\":\"system\",\"content\":\"Be \\\"brief\\\" \\\\\"}"
			"[{\"name\":\"f\"}],{\"role\":\"user\",\"content\":\"a, b}\"}]");
}

TEST(a_bodys_model_salt_and_refusal_of_the_cache_are_read)
{
	struct seen_prompt plain, other;

	text_of("{\"model\":\"m\",\"prompt\":\"a\",\"cache_salt\":null}", 99, &plain);
	assert_true(plain.scope && !plain.salt && !plain.skips_cache);
	text_of("{\"prompt\":\"a\",\"model\":\"n\",\"cache_salt\":\"s\"}", 99, &other);
	assert_true(other.scope != plain.scope && other.salt);
	text_of("{\"prompt\":\"a\",\"model\":\"m\",\"cache_prompt\":false}", 99, &other);
	assert_true(other.scope == plain.scope && other.skips_cache);
}

TEST(the_format_of_a_reply_is_no_part_of_the_prompt)
{
	struct seen_prompt prompt;

	assert_string_equal(text_of("{\"input\":\"a\",\"text\": {\"format\":{}}}", 5, &prompt),
			    "\"a\"");
	assert_string_equal(text_of("{\"text\":\"a\"}", 5, &prompt), "\"a\"");
}

#define WITH_PART(part) "{\"messages\":[{\"role\":\"user\",\"content\":[{" part "}]}]}"

TEST(a_body_with_media_or_stored_turns_is_only_a_part_of_its_prompt)
{
	static const struct {
		const char *body;
		bool is_partial;
	} cases[] = {
		{ WITH_PART("\"type\":\"image_url\", \"image_url\" : {\"url\":\"a\"}"), true },
		{ WITH_PART("\"source\":{\"data\":\"a\"}"), true },
		{ "{\"text\":\"a\",\"image_data\":[\"b\"]}", true },
		{ "{\"previous_response_id\":\"b\",\"input\":\"Go on.\"}", true },
		{ "{\"prompt\":\"\",\"input_prefix\":\"a\"}", true },
		{ WITH_PART("\"text\":\"\\\"image_url\\\":1\",\"image_url\": null"), false },
		{ WITH_PART("\"type\":\"source\",\"resource\":1"), false },
		{ "{\"image_data\": null,\"text\":\"a\"}", false },
	};
	struct seen_prompt prompt;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t piece_bytes = 1; piece_bytes <= strlen(cases[i].body); piece_bytes++) {
			assert_string_not_equal(text_of(cases[i].body, piece_bytes, &prompt), "");
			assert_int_equal(prompt.is_partial, cases[i].is_partial);
		}
	}
}

TEST(a_body_that_is_not_one_whole_object_has_no_prompt)
{
	static const char *const bodies[] = { "{\"prompt\":\"a\"", "[{\"prompt\":\"a\"}]",
					      "{\"prompt\":\"a\"}{}", "\x1f\x8b{\"prompt\":\"a\"}",
					      "{\"n\":1}" };
	struct seen_prompt prompt;

	for (size_t i = 0; i < ARRAY_SIZE(bodies); i++)
		assert_string_equal(text_of(bodies[i], 3, &prompt), "");
}

static void list_match(void *context, const struct event *event)
{
	const struct prompt_match *match = &event->prompt.match;

	if (event->kind == EVENT_JOB_PROMPT)
		fprintf(context, "%d/%d%s ", (int)match->shared, (int)match->length,
			match->has_new_salt ? " salted" : "");
}

/* Each prompt there counts up from the same token. The newer releases send the first as a frame. */
TEST(the_prompts_of_every_vllm_release_are_read_however_the_channel_is_cut)
{
	glob_t found;

	assert_int_equal(glob("tests/data/vllm/*.zmtp", 0, NULL, &found), 0);
	for (size_t i = 0; i < 2 * found.gl_pathc; i++) {
		struct buffer bytes = unit_read_file(found.gl_pathv[i / 2]);
		size_t piece_bytes = i % 2 ? bytes.size : 7, size;
		char *text;
		struct event_sink sink = { list_match, open_memstream(&text, &size) };
		struct lru_map remembered = {};
		struct prompt_index *index = prompt_index_new(1);
		struct channel_reader channels = engine_channels(&remembered);
		void *channel = channels.open(channels.context, &sink, 1, index);

		for (size_t at = 0; at < bytes.size; at += piece_bytes)
			channels.feed(channel, true, bytes.data + at,
				      MIN(piece_bytes, bytes.size - at), 1);
		channels.close(channel);
		fclose(sink.context);
		assert_string_equal(text, "0/300 5/5 5/5 0/40 salted 5/20 ");
		free(text);
		prompt_index_free(index);
		lru_map_free(&remembered);
		buffer_free(&bytes);
	}
	globfree(&found);
}
