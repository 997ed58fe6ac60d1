/* What vLLM's API server writes to its engine core: requests, and aborts. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/vllm/messages.h"

#define ALPHANUMERIC "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct ids {
	char id[MAX_ID_BYTES];
	char external[MAX_ID_BYTES]; /* or empty */
};

/* Whether id is [SAMPLE_]external[-RANDOM]. */
static bool extends(const char *id, const char *external)
{
	size_t digits = strspn(id, "0123456789");

	if (!starts_with(id, external) && digits && id[digits] == '_')
		id += digits + 1;
	if (!*external || !starts_with(id, external))
		return false;
	id += strlen(external);
	return !*id || (*id == '-' && !id[1 + strspn(id + 1, ALPHANUMERIC)]);
}

/*
 * From 0.14 on, a request has its id twice: with a random suffix, and without. The suffix can be
 * turned off. Two equal strings could also be a user's text, so they must then look like an id.
 */
static bool find_both_ids(const struct fields *fields, struct ids *ids)
{
	for (size_t i = 0; i < fields->count; i++) {
		if (!shape_id(fields->at[i], ids->id))
			continue;
		for (size_t other = 0; other < fields->count; other++)
			if (other != i && shape_id(fields->at[other], ids->external) &&
			    extends(ids->id, ids->external) &&
			    (strcmp(ids->id, ids->external) != 0 || vllm_is_generation_id(ids->id)))
				return true;
	}
	*ids->external = '\0';
	return false;
}

/* Other strings, such as the cache salt, are a user's text and must not be taken for the id. */
static bool find_ids(const struct fields *fields, struct ids *ids)
{
	if (find_both_ids(fields, ids))
		return true;
	for (size_t i = 0; i < fields->count; i++)
		if (shape_id(fields->at[i], ids->id) && vllm_is_generation_id(ids->id))
			return true;
	return fields->count && shape_id(fields->at[0], ids->id);
}

/* A prompt that is given as embeddings has a row for each token. */
static int64_t embedded_prompt_length(const struct fields *fields)
{
	for (size_t i = 0; i < fields->count; i++) {
		if (!shape_is_tensor(fields->at[i]))
			continue;

		struct msgpack dimensions = msgpack_next(msgpack_first(fields->at[i]));

		if (dimensions.size == 2)
			return shape_count(msgpack_first(dimensions));
	}
	return UNKNOWN;
}

/* UNKNOWN if there is no list of token ids, or if several differ. */
static int64_t prompt_length(const struct fields *fields)
{
	int64_t length = UNKNOWN;

	for (size_t i = 0; i < fields->count; i++) {
		int64_t count = shape_token_count(fields->at[i]);

		if (count > 0 && known(length) && count != length)
			return UNKNOWN;
		length = count > 0 ? count : length;
	}
	return known(length) ? length : embedded_prompt_length(fields);
}

/* A LoRA request is [name, number, path, ...]. */
static const char *find_adapter(const struct fields *fields, char to[MAX_ID_BYTES])
{
	for (size_t i = 0; i < fields->count; i++) {
		struct msgpack parts[3];

		msgpack_items(fields->at[i], parts, ARRAY_SIZE(parts));
		if (parts[1].type == MSGPACK_INTEGER && parts[2].type == MSGPACK_STRING &&
		    shape_id(parts[0], to))
			return to;
	}
	return NULL;
}

/* The sampling parameters are a map. So are the trace headers, but those hold only strings. */
static bool may_be_sampling(struct msgpack map)
{
	if (map.type != MSGPACK_MAP)
		return false;

	struct msgpack key = msgpack_first(map);

	for (uint32_t i = 0; i < map.size; i++) {
		struct msgpack value = msgpack_next(key);

		if (value.type != MSGPACK_STRING)
			return true;
		key = msgpack_next(value);
	}
	return false;
}

static bool has_sampling(const struct fields *fields)
{
	for (size_t i = 0; i < fields->count; i++)
		if (may_be_sampling(fields->at[i]))
			return true;
	return false;
}

struct msgpack fields_parameter(const struct fields *fields, const char *name)
{
	struct msgpack value = {};

	for (size_t i = 0; i < fields->count && !value.type; i++)
		if (fields->at[i].type == MSGPACK_MAP)
			msgpack_members(fields->at[i], &name, &value, 1);
	return value;
}

static enum serving_role serving_role_of(const struct fields *fields)
{
	struct msgpack transfer =
		msgpack_member(fields_parameter(fields, "extra_args"), "kv_transfer_params");

	if (msgpack_is_true(msgpack_member(transfer, "do_remote_decode")))
		return JOB_PREFILL;
	return msgpack_is_true(msgpack_member(transfer, "do_remote_prefill")) ? JOB_DECODE :
										JOB_BOTH;
}

/* vLLM leaves out a sampling parameter that has its default, but may send it as nil or empty. */
static bool is_set(struct msgpack value)
{
	if (value.type == MSGPACK_ARRAY)
		return value.size > 0;
	return value.type != MSGPACK_BAD && value.type != MSGPACK_NIL;
}

static int64_t extras_of(const struct fields *fields)
{
	/* clang-format off */
	static const char *const names[] = {
		"prompt_logprobs", "structured_outputs", "guided_decoding", "bad_words", "logprobs",
		"logit_bias", "allowed_token_ids",
		"presence_penalty", "frequency_penalty", "repetition_penalty",
	};
	static const enum extra meanings[ARRAY_SIZE(names)] = {
		EXTRA_PROMPT_LOGPROBS, EXTRA_GRAMMAR, EXTRA_GRAMMAR, EXTRA_BAD_WORDS, EXTRA_LOGPROBS,
		EXTRA_LOGIT_BIAS, EXTRA_ALLOWED_TOKENS,
		EXTRA_PENALTIES, EXTRA_PENALTIES, EXTRA_PENALTIES,
	};
	/* clang-format on */
	int64_t extras = 0;

	for (const struct msgpack *field = fields->at; field < fields->at + fields->count;
	     field++) {
		struct msgpack values[ARRAY_SIZE(names)];

		if (field->type == MSGPACK_ARRAY &&
		    is_set(msgpack_member(msgpack_first(*field), "mm_position")))
			extras |= 1 << EXTRA_MEDIA;
		if (!may_be_sampling(*field))
			continue;
		msgpack_members(*field, names, values, ARRAY_SIZE(names));
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			extras |= (int64_t)is_set(values[i]) << meanings[i];
	}
	return extras;
}

static enum deferral deferral_of(const struct event *submit)
{
	if (submit->submit.role == JOB_DECODE)
		return DEFERRAL_REMOTE_KV;
	if (submit->submit.extras & 1 << EXTRA_GRAMMAR)
		return DEFERRAL_GRAMMAR;
	return submit->submit.adapter ? DEFERRAL_LORA : DEFERRAL_NONE;
}

static bool read_request(const struct origin *origin, const struct output_layout *layout,
			 const struct fields *fields, uint32_t *listed)
{
	struct event event = { EVENT_SUBMIT };
	char adapter[MAX_ID_BYTES];
	struct ids ids;

	if (fields->count < 3 || !find_ids(fields, &ids))
		return false;
	event.submit.prompt_tokens = prompt_length(fields);
	if (!has_sampling(fields) && !vllm_is_generation_id(ids.id)) {
		if (known(event.submit.prompt_tokens))
			origin_warn(origin, WARNING_POOLING);
		return known(event.submit.prompt_tokens);
	}
	event.submit.id = ids.id;
	event.submit.external_id = *ids.external ? ids.external : NULL;
	event.submit.thread = UNKNOWN;
	event.submit.adapter = find_adapter(fields, adapter);
	event.submit.role = serving_role_of(fields);
	event.submit.extras = extras_of(fields);
	event.submit.deferral = deferral_of(&event);
	origin_send(origin, event);
	vllm_read_prompt(origin, fields, &event, listed, (struct bytes){});
	if (origin->remembered && !layout_is_proven(layout)) {
		struct job_progress *progress =
			lru_map_add(origin->remembered, ids.id, sizeof(*progress));

		progress->max_tokens = shape_count(fields_parameter(fields, "max_tokens"));
	}
	return true;
}

bool vllm_read_request(const struct origin *origin, const struct output_layout *layout,
		       struct msgpack request)
{
	struct fields fields;
	uint32_t *listed = NULL;

	if (origin->prompts)
		listed = fields_read_request(&fields, request);
	else
		fields_read(&fields, request);

	bool is_read = read_request(origin, layout, &fields, listed);

	free(listed);
	return is_read;
}

void vllm_read_attachment(const struct origin *origin, struct msgpack request,
			  struct bytes attachment)
{
	char adapter[MAX_ID_BYTES];
	struct fields fields;
	struct ids ids;

	fields_read(&fields, request);
	if (fields.count < 3 || !find_ids(&fields, &ids) || !has_sampling(&fields))
		return;

	struct event submit = submit_event(ids.id);

	submit.submit.prompt_tokens = prompt_length(&fields);
	submit.submit.adapter = find_adapter(&fields, adapter);
	vllm_read_prompt(origin, &fields, &submit, NULL, attachment);
}

bool vllm_read_aborts(const struct origin *origin, struct msgpack ids)
{
	struct msgpack item = msgpack_first(ids);
	char id[MAX_ID_BYTES];

	for (uint32_t i = 0; i < ids.size; i++, item = msgpack_next(item))
		if (item.type != MSGPACK_STRING)
			return false;
	item = msgpack_first(ids);
	for (uint32_t i = 0; i < ids.size; i++, item = msgpack_next(item)) {
		origin_send(origin, (struct event){ EVENT_ABORT, .abort = { shape_id(item, id) } });
		if (origin->remembered)
			lru_map_remove(origin->remembered, id);
	}
	return true;
}
