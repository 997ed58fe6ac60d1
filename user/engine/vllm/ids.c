/*
 * An engine id is [SAMPLE_]PREFIX KEY[-PROMPT or _TURN][-RANDOM], and the reply's id is PREFIX KEY.
 * KEY is the client's request id if it gave one.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/vllm/vllm.h"

#define DIGITS "0123456789"
#define MAX_INDEX_DIGITS 6

static const struct id_form {
	const char *prefix;
	char index_separator;
} forms[] = {
	{ "chatcmpl-" }, { "cmpl-", '-' }, { "resp_", '_' }, { "generate-tokens-" }, { "" },
};

static const struct id_form *form_of(const char *id)
{
	const struct id_form *form = forms;

	while (!starts_with(id, form->prefix))
		form++;
	return form;
}

const char *vllm_key_of_response(const char *response_id)
{
	return response_id + strlen(form_of(response_id)->prefix);
}

static bool is_index(const char *text, char end)
{
	size_t digits = strspn(text, DIGITS);

	return digits && digits <= MAX_INDEX_DIGITS && text[digits] == end;
}

void vllm_name_job(const char *id, const char *external_id, struct job_name *name)
{
	*name = (struct job_name){};
	if (is_index(id, '_') && !(external_id && starts_with(id, external_id))) {
		name->sample = (int)strtol(id, NULL, 10);
		id = strchr(id, '_') + 1;
	}
	/* Releases that add the random part also send the id without it. */
	if (external_id && starts_with(id, external_id))
		id = external_id;

	const char *key = vllm_key_of_response(id);
	char separator = form_of(id)->index_separator;
	const char *end = separator ? strrchr(key, separator) : NULL;

	if (end && is_index(end + 1, '\0'))
		name->prompt = (int)strtol(end + 1, NULL, 10);
	else
		end = key + strlen(key);
	text_copy(name->key, sizeof(name->key), key, end - key);
}
