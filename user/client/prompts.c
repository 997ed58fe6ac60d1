#include "client/prompts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define WORD_BYTES 5
#define WORD_COUNT (sizeof(vocabulary) / WORD_BYTES)
#define LINE_FORMS \
	"lines that are each a string, or an object with \"prompt\", \"text\" or \"messages\""

/* Common and of one length, so that nearly any tokeniser makes each the same count of tokens. */
static const char vocabulary[] =
	" able area back ball bank base best bill blue body book both call card care case city club cost"
	" dark data date deal deep door down draw east easy edge even face fact fall farm fast feel file"
	" film find fine fire fish five food foot form four free full game girl give gold good hair half"
	" hand hard head help high hold home hope hour idea keep kind know land last late lead left life"
	" line list live long look love main make mind miss more move much name near need next note open"
	" page part past plan play read real rest road room rule same ship show side size song star stop"
	" take talk team test time town tree turn view wait walk wall week";

struct file_reader {
	struct prompts *prompts;
	const char *name;
};

/* Seeds that are near each other would give erand48() like first numbers, so they are mixed. */
void seed_random(unsigned short random[3], int64_t seed, uint32_t stream)
{
	uint64_t mixed = (uint64_t)seed << 32 | stream;

	for (int round = 0; round < 3; round++)
		mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
	for (int i = 0; i < 3; i++)
		random[i] = (unsigned short)(mixed >> (48 - 16 * i));
}

struct json_object *prompts_make(struct prompts *prompts, size_t words)
{
	size_t shared = MIN(prompts->shared_words, words - 1), number = prompts->made++;
	unsigned short common[3], own[3];
	struct buffer text = {};

	seed_random(common, prompts->seed, 0);
	seed_random(own, prompts->seed, number + 2);
	for (size_t i = 0; i < words; i++) {
		size_t word = nrand48(i <= shared ? common : own) >> 8;

		/* They part at the first word, unless there are more prompts than words. */
		word += i == shared ? number : 0;
		buffer_append(&text, vocabulary + word % WORD_COUNT * WORD_BYTES, WORD_BYTES);
	}

	struct json_object *prompt = json_object_new_string_len(text.data + 1, (int)text.size - 1);

	buffer_free(&text);
	return prompt;
}

static int take_prompt(void *context, struct json_object *value, size_t line)
{
	const struct file_reader *reader = context;
	struct json_object *messages = document_at(value, "messages");
	double most = document_number(document_at(value, "max_tokens"));
	struct prompt prompt = { messages			      ?:
					 document_at(value, "prompt") ?:
					 document_at(value, "text")   ?:
									value,
				 most >= 1 && most <= INT32_MAX ? (int64_t)most : UNKNOWN };

	if (messages ? !document_length(messages) : !document_text(prompt.content))
		return log_error(-EINVAL, "%s has no prompt at line %zu; give " LINE_FORMS,
				 reader->name, line);
	if (messages && !reader->prompts->takes_messages)
		return log_error(-EINVAL, "%s has messages at line %zu; use --api chat",
				 reader->name, line);
	json_object_get(prompt.content);
	buffer_append(&reader->prompts->lines, &prompt, sizeof(prompt));
	return 0;
}

int prompts_read(struct prompts *prompts, const char *path)
{
	struct file_reader reader = { prompts, strcmp(path, "-") ? path : "standard input" };

	return documents_read(path, reader.name, LINE_FORMS, take_prompt, &reader);
}

void prompts_free(struct prompts *prompts)
{
	FOR_EACH_ITEM (struct prompt, prompt, &prompts->lines)
		json_object_put(prompt->content);
	buffer_free(&prompts->lines);
}
