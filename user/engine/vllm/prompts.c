/* Finds a request's token ids, and all else that vLLM's prefix cache takes as part of its key. */
#include <stdlib.h>
#include <string.h>

#include "engine/vllm/messages.h"
#include "wire/prompt/index.h"

#define MOST_TOKENS (MAX_PROMPT_BYTES / sizeof(uint32_t))
/* The cache salt comes after the time of arrival, which is the first float, and the adapter. */
#define SALT_AFTER_FLOAT 2

uint32_t *fields_read_request(struct fields *fields, struct msgpack request)
{
	struct msgpack field = msgpack_first(request);
	uint32_t *listed = NULL;

	fields->count = request.type == MSGPACK_ARRAY ? MIN(request.size, MAX_FIELDS) : 0;
	for (size_t i = 0; i < fields->count; i++) {
		const char *end = NULL;

		fields->at[i] = field;
		if (!listed && field.type == MSGPACK_ARRAY && field.size <= MOST_TOKENS &&
		    msgpack_first(field).type == MSGPACK_INTEGER) {
			listed = xrealloc(NULL, field.size * sizeof(*listed));
			if (!(end = msgpack_read_integers(field, listed))) {
				free(listed);
				fields_read(fields, request);
				return NULL;
			}
		}
		field = end ? msgpack_open(end, field.end - end) : msgpack_next(field);
	}
	return listed;
}

/* An array is [dtype, shape, data]. The data is its bytes, or the number of the frame with them. */
static uint32_t *read_array(struct msgpack array, struct bytes attachment, size_t count)
{
	struct msgpack parts[3];

	msgpack_items(array, parts, ARRAY_SIZE(parts));

	struct bytes data = attachment;

	if (parts[2].type == MSGPACK_OTHER && !attachment.data)
		data = (struct bytes){ parts[2].data, parts[2].size };
	else if (shape_count(parts[2]) != 1)
		return NULL;

	size_t width = data.size / count;

	if (data.size % count || (width != sizeof(uint32_t) && width != sizeof(uint64_t)))
		return NULL;

	uint32_t *tokens = xrealloc(NULL, count * sizeof(*tokens));

	if (width == sizeof(uint32_t))
		memcpy(tokens, data.data, data.size);
	for (size_t i = 0; width == sizeof(uint64_t) && i < count; i++)
		memcpy(&tokens[i], data.data + i * width, sizeof(uint32_t));
	return tokens;
}

/*
 * An image is a run of placeholder tokens, which are the same for every image. The cache tells
 * images apart by their identifiers, so those are mixed into the tokens. False if an item has none.
 */
static bool mix_in_media(struct msgpack features, uint32_t *tokens, size_t count)
{
	struct msgpack feature = msgpack_first(features);
	size_t mixed = 0;

	for (uint32_t i = 0; i < features.size; i++, feature = msgpack_next(feature)) {
		struct msgpack identifier = msgpack_member(feature, "identifier"),
			       position = msgpack_member(feature, "mm_position");
		int64_t offset = shape_count(msgpack_member(position, "offset")),
			length = shape_count(msgpack_member(position, "length"));

		if (identifier.type != MSGPACK_STRING || !known(offset) || !known(length) ||
		    (size_t)(offset + length) > count || (mixed += (size_t)length) > count)
			return false;

		uint32_t hash = (uint32_t)prompt_scope_add(0, identifier.data, identifier.size);

		for (int64_t at = 0; at < length; at++)
			tokens[offset + at] ^= hash * (uint32_t)(at + 1);
	}
	return true;
}

/* Returns the token ids, which the caller must free, or NULL. */
static uint32_t *find_array(const struct fields *fields, struct bytes attachment, size_t count)
{
	for (const struct msgpack *field = fields->at; field < fields->at + fields->count; field++)
		if (shape_is_tensor(*field) && shape_token_count(*field) == (int64_t)count)
			return read_array(*field, attachment, count);
	return NULL;
}

/* False if the prompt has parts that cannot be read, such as embeddings that stand in for tokens.
 */
static bool add_other_inputs(const struct fields *fields, uint32_t *tokens, size_t count)
{
	for (const struct msgpack *field = fields->at; field < fields->at + fields->count;
	     field++) {
		if (shape_is_tensor(*field) && !known(shape_token_count(*field)))
			return false;
		if (field->type == MSGPACK_ARRAY && msgpack_first(*field).type == MSGPACK_MAP &&
		    !mix_in_media(*field, tokens, count))
			return false;
	}
	return true;
}

static uint64_t salt_of(const struct fields *fields)
{
	size_t at = 0;

	while (at < fields->count && fields->at[at].type != MSGPACK_FLOAT)
		at++;
	at += SALT_AFTER_FLOAT;
	if (at >= fields->count || fields->at[at].type != MSGPACK_STRING)
		return 0;
	return prompt_scope_add(0, fields->at[at].data, fields->at[at].size);
}

/* A request for the prompt's log probabilities needs all of the prompt computed. */
static bool skips_cache(const struct fields *fields)
{
	struct msgpack asked = fields_parameter(fields, "skip_reading_prefix_cache");

	if (asked.type == MSGPACK_OTHER)
		return msgpack_is_true(asked);
	return fields_parameter(fields, "prompt_logprobs").type == MSGPACK_INTEGER;
}

void vllm_read_prompt(const struct origin *origin, const struct fields *fields,
		      const struct event *submit, uint32_t *listed, struct bytes attachment)
{
	size_t count = (size_t)MAX(submit->submit.prompt_tokens, 0);
	const char *adapter = submit->submit.adapter ?: "";

	if (!origin->prompts || !count || count > MOST_TOKENS)
		return;

	uint32_t *copied = listed ? NULL : find_array(fields, attachment, count),
		 *tokens = listed ?: copied;

	if (tokens && add_other_inputs(fields, tokens, count)) {
		const struct seen_prompt prompt = {
			.content = { (const char *)tokens, count * sizeof(*tokens) },
			.is_tokens = true,
			.scope = prompt_scope_add(0, adapter, strlen(adapter)),
			.salt = salt_of(fields),
			.skips_cache = skips_cache(fields),
		};

		origin_send(origin, (struct event){ EVENT_JOB_PROMPT,
						    .prompt = { submit->submit.id,
								prompt_index_add(origin->prompts,
										 &prompt) } });
	}
	free(copied);
}
