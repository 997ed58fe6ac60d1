/*
 * Decodes TensorRT-LLM's engine channel: the requests that its front end writes to the first
 * worker, and the responses that it reads. Each message is a pickle and then an HMAC, which ttft
 * skips.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/trtllm/jobs.h"
#include "engine/trtllm/trtllm.h"
#include "wire/codec/pickle.h"

#define SIGNATURE_BYTES 32
#define MAX_SAMPLES 4096

/* A serialised result: a flag, the count of beams, and then each beam's count and tokens. */
#define RESULT_BEAMS_AT 1
#define RESULT_TOKENS_AT 9
#define RESULT_HEAD_BYTES 17

void trtllm_name_job(const char *id, const char *external_id, struct job_name *name)
{
	const char *key = strchr(id, ':') ? strchr(id, ':') + 1 : id;

	(void)external_id;
	text_copy(name->key, sizeof(name->key), key, strlen(key));
}

const char *trtllm_key_of_response(const char *response_id)
{
	return strchr(response_id, '-') ? strchr(response_id, '-') + 1 : "";
}

static int64_t prompt_length(struct value request)
{
	struct value prompt = value_get(request, "prompt_token_ids");

	if (!prompt.type)
		prompt = value_get(request, "_prompt_token_ids");

	/* Newer releases send the token ids as packed bytes, after a tag. */
	struct value packed = value_item(prompt, 1);
	int64_t length = packed.type == VALUE_BYTES ? pickle_array_length('i', packed.size) :
						      pickle_length(prompt);

	return known(length) ?
		       length + MAX(value_count(value_get(request, "_prompt_trimmed_prefix")), 0) :
		       UNKNOWN;
}

static bool is_true(struct value value)
{
	return value.type == VALUE_BOOLEAN && value.integer;
}

/* The engine gives each sample an id, but not each beam. */
static int64_t sample_count(struct value sampling)
{
	int64_t count = MAX(value_count(value_get(sampling, "best_of")),
			    value_count(value_get(sampling, "n")));

	return is_true(value_get(sampling, "use_beam_search")) ? 1 :
								 MIN(MAX(count, 1), MAX_SAMPLES);
}

static enum serving_role role_of(struct value disaggregation)
{
	struct value type = value_get(disaggregation, "request_type");

	return value_is(type, "generation_only") ? JOB_DECODE :
	       value_is(type, "context_only")	 ? JOB_PREFILL :
						   JOB_BOTH;
}

static void submit(const struct origin *origin, struct value request, int64_t id)
{
	struct value disaggregation = value_get(request, "disaggregated_params");

	trtllm_submit(
		origin,
		&(struct command){
			.client_id = id,
			.prompt_tokens = prompt_length(request),
			.samples = sample_count(value_get(request, "sampling_params")),
			.streams = is_true(value_get(request, "streaming")),
			.role = role_of(disaggregation),
			.shared_id = value_count(value_get(disaggregation, "disagg_request_id")),
		});
}

static bool decode_command(const struct origin *origin, struct value command)
{
	int64_t id = value_count(value_get(command, "id"));
	bool is_request = value_is(command, "GenerationRequest");

	if (!is_request && !value_is(command, "CancellingRequest"))
		return true;
	if (known(id) && is_request)
		submit(origin, command, id);
	else if (known(id))
		trtllm_cancel(origin, id);
	return known(id);
}

/* A message can also be a list of commands, each pickled by itself. */
static bool decode_written(const struct origin *origin, struct value message)
{
	bool is_valid = decode_command(origin, message);

	for (size_t i = 0; is_valid && value_item(message, i).type == VALUE_BYTES; i++) {
		struct value inner = value_item(message, i);
		struct tree tree = {};

		is_valid = pickle_read(&tree, inner.data, inner.size) &&
			   decode_command(origin, tree.root);
		tree_free(&tree);
	}
	return is_valid;
}

static int64_t token_count(struct value result)
{
	uint64_t beams = 0, tokens = 0;

	if (result.type != VALUE_BYTES || result.size < RESULT_TOKENS_AT)
		return UNKNOWN;
	memcpy(&beams, result.data + RESULT_BEAMS_AT, sizeof(beams));
	if (!beams)
		return 0;
	if (result.size < RESULT_HEAD_BYTES || beams > MAX_SAMPLES)
		return UNKNOWN;
	memcpy(&tokens, result.data + RESULT_TOKENS_AT, sizeof(tokens));
	return tokens <= (result.size - RESULT_HEAD_BYTES) / sizeof(int32_t) ? (int64_t)tokens :
									       UNKNOWN;
}

static bool read_response(struct value item, struct response *response)
{
	struct value wrapped = {};

	/* A wrapper's state is the response, its log probabilities and its times. */
	if (item.type == VALUE_OBJECT && value_is(item, "ResponseWrapper")) {
		wrapped = item.node->state;
		item = value_item(wrapped, 0);
	}
	*response = (struct response){
		.client_id = value_count(value_argument(item, 0)),
		.engine_id = UNKNOWN,
		.tokens = UNKNOWN,
		.cached_tokens = UNKNOWN,
		.times = times_read(value_item(wrapped, 2)),
	};
	if (value_is(item, "ErrorResponse")) {
		response->failed = response->is_final = true;
		response->tokens = 0;
	} else if (value_is(item, "PostprocWorker.Output")) {
		response->is_final = is_true(value_argument(item, 2));
	} else if (value_is(item, "LlmResponse")) {
		struct value result = value_get(item, "result");

		response->client_id = value_count(value_get(item, "client_id"));
		response->engine_id = value_count(value_get(item, "request_id"));
		response->tokens = token_count(value_get(result, "_result"));
		response->cached_tokens = value_count(value_get(result, "cached_tokens"));
		response->is_final = is_true(value_get(result, "is_final"));
		return known(response->client_id) && value_get(result, "is_final").type;
	} else {
		return false;
	}
	return known(response->client_id);
}

static bool decode_responses(const struct origin *origin, struct value list)
{
	struct response response;

	for (size_t i = 0; i < value_length(list); i++)
		if (!read_response(value_item(list, i), &response))
			return false;
	for (size_t i = 0; origin && i < value_length(list); i++) {
		read_response(value_item(list, i), &response);
		trtllm_respond(origin, &response);
	}
	return true;
}

static bool read_message(struct tree *tree, const struct zmtp_message *message)
{
	size_t size = pickle_read(tree, message->body, message->size);

	return size && (size == message->size || size + SIGNATURE_BYTES == message->size);
}

bool trtllm_recognise(bool write, const struct zmtp_message *message, bool whole)
{
	struct tree tree = {};

	if (message->tag >= 0 || !pickle_begins(message->body, message->size))
		return false;
	if (!whole)
		return true;

	bool is_known = read_message(&tree, message);
	struct value inner = value_item(tree.root, 0);

	if (is_known && write)
		is_known = value_is(tree.root, "GenerationRequest") ||
			   (inner.type == VALUE_BYTES &&
			    memmem(inner.data, inner.size, "GenerationRequest",
				   strlen("GenerationRequest")));
	else if (is_known)
		is_known = inner.type && decode_responses(NULL, tree.root);
	tree_free(&tree);
	return is_known;
}

int trtllm_decode(bool write, const struct zmtp_message *message, const struct origin *origin)
{
	struct tree tree = {};
	bool is_valid =
		read_message(&tree, message) &&
		(write ? decode_written(origin, tree.root) : decode_responses(origin, tree.root));
	int error = is_valid ? 0 : tree_is_full(&tree) ? -E2BIG : -EINVAL;

	tree_free(&tree);
	return error;
}
