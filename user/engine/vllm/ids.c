/*
 * Parses vLLM's ids. A job's id is [SAMPLE_]PREFIX KEY[-PROMPT or _PART][-RANDOM], and its reply's
 * id is PREFIX KEY. KEY is the client's own request id, if the client gave one.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/vllm/messages.h"
#include "engine/vllm/vllm.h"

#define DIGITS "0123456789"
#define MAX_INDEX_DIGITS 6
/* Beam search submits KEY-RANDOM-beam-N anew for each token. */
#define BEAM "-beam-"

static const struct id_form {
	const char *prefix;
	char index_separator;
	bool index_is_optional; /* a batch of chats has one, and a single chat does not */
} forms[] = {
	{ .prefix = "chatcmpl-", .index_separator = '_', .index_is_optional = true },
	{ .prefix = "cmpl-", .index_separator = '-' },
	{ .prefix = "resp_", .index_separator = '_' },
	{ .prefix = "generate-tokens-" },
	{ .prefix = "" },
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

static const char *after_sample(const char *id)
{
	return is_index(id, '_') ? strchr(id, '_') + 1 : id;
}

bool vllm_is_generation_id(const char *id)
{
	return *form_of(after_sample(id))->prefix;
}

static bool is_of_other_api(const char *id)
{
	static const char *const prefixes[] = { "transcribe-", "translate-", "rt-", "decision-",
						"generative-scoring-" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (starts_with(id, prefixes[i]))
			return true;
	return false;
}

/* If the key ends with a beam's suffix, cuts that off and returns true. */
static bool cut_beam(char *key)
{
	char *beam = strstr(key, BEAM);
	char *random = beam ? memrchr(key, '-', beam - key) : NULL;

	if (!random || beam - random <= 16 || !is_index(beam + strlen(BEAM), '\0'))
		return false;
	*random = '\0';
	return true;
}

void vllm_name_job(const char *id, const char *external_id, struct job_name *name)
{
	if (is_index(id, '_') && !(external_id && starts_with(id, external_id))) {
		name->sample = (int)strtol(id, NULL, 10);
		id = after_sample(id);
	}
	name->parent_id = id;
	name->is_of_other_api = is_of_other_api(id);
	/* Releases that add the random part also send the id without it. */
	if (external_id && starts_with(id, external_id))
		id = external_id;

	const struct id_form *form = form_of(id);
	const char *key = id + strlen(form->prefix);

	text_copy(name->key, sizeof(name->key), key, strlen(key));
	name->is_beam = cut_beam(name->key);

	char *index = form->index_separator ? strrchr(name->key, form->index_separator) : NULL;

	if (!index || !is_index(index + 1, '\0'))
		return;
	if (form->index_is_optional)
		text_copy(name->whole_key, sizeof(name->whole_key), name->key, strlen(name->key));
	name->prompt = (int)strtol(index + 1, NULL, 10);
	*index = '\0';
}
