/* Makes random prompts, and reads and checks prompt files. */
#include "client/prompts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define WORD_BYTES 5
#define WORD_COUNT (sizeof(vocabulary) / WORD_BYTES)
#define LINE_FORMS \
	"lines that are each a string, or an object with \"prompt\", \"text\" or \"messages\""

/* Common words of one length, so that nearly any tokeniser gives each as many tokens. */
static const char vocabulary[] =
	" able area back ball bank base best bill blue body book both call card care case city club cost"
	" dark data date deal deep door down draw east easy edge even face fact fall farm fast feel file"
	" film find fine fire fish five food foot form four free full game girl give gold good hair half"
	" hand hard head help high hold home hope hour idea keep kind know land last late lead left life"
	" line list live long look love main make mind miss more move much name near need next note open"
	" page part past plan play read real rest road room rule same ship show side size song star stop"
	" take talk team test time town tree turn view wait walk wall week";

/*
 * Vocabularies have their special tokens below 1000, or from 32000 up. The few ids are printable
 * ASCII in a vocabulary of bytes.
 */
static const struct {
	uint32_t first, count;
} symbol_ranges[] = {
	[FORM_WORDS] = { 0, WORD_COUNT },
	[FORM_FEW_IDS] = { 36, 94 },
	[FORM_IDS] = { 1000, 30000 },
};

struct file_reader {
	struct prompts *prompts;
	const char *name;
	bool logged_model, logged_stream;
};

/* The seed is hashed, because close seeds would give erand48() similar first numbers. */
void seed_random(unsigned short random[3], int64_t seed, uint32_t stream)
{
	uint64_t mixed = (uint64_t)seed << 32 | stream;

	for (int round = 0; round < 3; round++)
		mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
	for (int i = 0; i < 3; i++)
		random[i] = (unsigned short)(mixed >> (48 - 16 * i));
}

struct alphabet prompts_alphabet(const struct prompts *prompts, double overhead_tokens,
				 double word_tokens)
{
	return (struct alphabet){ prompts->seed, symbol_ranges[prompts->form].count,
				  overhead_tokens, word_tokens };
}

static struct json_object *spell_words(const struct buffer *symbols)
{
	struct buffer text = {};

	FOR_EACH_ITEM (const uint32_t, word, symbols)
		buffer_append(&text, vocabulary + (size_t)*word * WORD_BYTES, WORD_BYTES);

	struct json_object *prompt = json_object_new_string_len(text.data + 1, (int)text.size - 1);

	buffer_free(&text);
	return prompt;
}

/* The list is written as text, since an object for each id would make long prompts start late. */
static struct json_object *spell_ids(const struct buffer *symbols, uint32_t first_id)
{
	struct json_object *prompt = json_object_new_array();
	struct buffer text = {};

	FOR_EACH_ITEM (const uint32_t, symbol, symbols) {
		char digits[16], *end = digits + sizeof(digits), *at = end;

		for (uint32_t id = first_id + *symbol; id; id /= 10)
			*--at = (char)('0' + id % 10);
		*--at = text.size ? ',' : '[';
		buffer_append(&text, at, end - at);
	}
	buffer_append(&text, "]", sizeof("]"));
	json_object_set_serializer(prompt, json_object_userdata_to_json_string, text.data,
				   json_object_free_userdata);
	return prompt;
}

struct json_object *prompts_spell(const struct prompts *prompts, const struct buffer *symbols)
{
	return prompts->form == FORM_WORDS ? spell_words(symbols) :
					     spell_ids(symbols, symbol_ranges[prompts->form].first);
}

static void choose_words(const struct prompts *prompts, size_t number, size_t words,
			 struct buffer *symbols)
{
	size_t shared = MIN(prompts->shared_words, words - 1);
	unsigned short common[3], own[3];

	seed_random(common, prompts->seed, 0);
	seed_random(own, prompts->seed, number + 2);
	for (size_t i = 0; i < words; i++) {
		size_t word = nrand48(i <= shared ? common : own) >> 8;

		/* Prompts differ at the first unshared word, until the vocabulary runs out. */
		word += i == shared ? number : 0;
		buffer_append(symbols, &(uint32_t){ word % WORD_COUNT }, sizeof(uint32_t));
	}
}

struct json_object *prompts_make(struct prompts *prompts, size_t words)
{
	struct alphabet alphabet = prompts_alphabet(prompts, 0, 1);
	struct buffer symbols = {};

	if (prompts->form == FORM_WORDS)
		choose_words(prompts, prompts->made_count++, words, &symbols);
	else
		symbols_unshared(&alphabet, prompts->made_count++, words, &symbols);

	struct json_object *prompt = prompts_spell(prompts, &symbols);

	buffer_free(&symbols);
	return prompt;
}

/* Removes the prompt from a line's object and returns it. Prompt keys that are null go too. */
static struct json_object *take_content(struct json_object *line, bool *is_messages)
{
	static const char *const keys[] = { "messages", "prompt", "text" };
	struct json_object *content = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		struct json_object *value = document_at(line, keys[i]);

		if (value && content)
			continue;
		if (value) {
			content = json_object_get(value);
			*is_messages = !i;
		}
		json_object_object_del(line, keys[i]);
	}
	return content;
}

static int check_content(const struct file_reader *reader, struct json_object *content,
			 bool is_messages, const char *place)
{
	bool is_list = document_length(content);

	if (!is_list && (is_messages || !document_text(content)))
		return log_error(-EINVAL, "%s has no prompt at %s; give " LINE_FORMS, reader->name,
				 place);
	if (is_list && is_messages != reader->prompts->takes_messages)
		return log_error(-EINVAL, "%s has %s at %s; use --api %s", reader->name,
				 is_messages ? "messages" : "a list for its prompt", place,
				 is_messages ? "chat" : "completions");
	return 0;
}

/* A null limit leaves --max-tokens in force. */
static int check_limits(const struct file_reader *reader, struct json_object *members,
			const char *place)
{
	static const char *const names[] = { "max_tokens", "max_completion_tokens",
					     "max_output_tokens", "max_new_tokens" };
	size_t taken_by_api = reader->prompts->takes_completion_limit ? 2 : 1;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct json_object *limit = document_at(members, names[i]);
		double number = document_number(limit);

		if (!limit)
			json_object_object_del(members, names[i]);
		else if (i >= taken_by_api)
			return log_error(
				-EINVAL,
				"%s has \"%s\" at %s, which this API does not read; write \"max_tokens\"",
				reader->name, names[i], place);
		else if (!(number >= 1 && number <= INT32_MAX && number == (int32_t)number))
			return log_error(
				-EINVAL,
				"%s has \"%s\": %.40s at %s; give a whole number from 1, without quotes",
				reader->name, names[i], json_object_to_json_string(limit), place);
	}
	return 0;
}

static void drop_stream(struct file_reader *reader, struct json_object *members, const char *place)
{
	struct json_object *stream = document_at(members, "stream");

	if (stream && !reader->logged_stream &&
	    strcmp(json_object_to_json_string(stream), "true") != 0) {
		log_line(
			"%s has \"stream\": %.40s at %s; every line is sent as a stream, since only that shows a first token",
			reader->name, json_object_to_json_string(stream), place);
		reader->logged_stream = true;
	}
	json_object_object_del(members, "stream");
}

/* --model lets requests that were saved from one server be sent to another. */
static void drop_model(struct file_reader *reader, struct json_object *members, const char *place)
{
	const char *model = document_text(document_at(members, "model"));

	if (model && !reader->logged_model && strcmp(model, reader->prompts->model) != 0) {
		log_line(
			"%s names another model at %s; --model replaces it, there and on any later line",
			reader->name, place);
		reader->logged_model = true;
	}
	json_object_object_del(members, "model");
}

static int take_prompt(void *context, struct json_object *value, const char *place)
{
	struct file_reader *reader = context;
	struct prompt prompt = {};
	bool is_messages = false;

	if (json_object_is_type(value, json_type_object)) {
		prompt = (struct prompt){ take_content(value, &is_messages),
					  json_object_get(value) };
		if (reader->prompts->model)
			drop_model(reader, value, place);
		drop_stream(reader, value, place);
	} else if (document_text(value)) {
		prompt.content = json_object_get(value);
	}
	buffer_append(&reader->prompts->lines, &prompt, sizeof(prompt));
	return check_content(reader, prompt.content, is_messages, place) ?:
		       (prompt.members ? check_limits(reader, prompt.members, place) : 0);
}

int prompts_read(struct prompts *prompts, const char *path)
{
	struct file_reader reader = { prompts, strcmp(path, "-") ? path : "standard input" };

	return documents_read(path, reader.name, LINE_FORMS, take_prompt, &reader);
}

void prompts_free(struct prompts *prompts)
{
	FOR_EACH_ITEM (struct prompt, prompt, &prompts->lines) {
		json_object_put(prompt->content);
		json_object_put(prompt->members);
	}
	buffer_free(&prompts->lines);
}
