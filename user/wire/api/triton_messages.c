/* Protobuf handlers for Triton's inference requests and responses. */
#include "wire/api/triton_messages.h"

#include <string.h>

#include "capture/varint.h"

/* Field paths from grpc_service.proto. Requests and responses share the first group. */
enum {
	MODEL_NAME = 1,
	ID = 3,
	PARAMETER = 4,
	PARAMETER_NAME = FIELD_IN(PARAMETER, 1),
	PARAMETER_VALUE = FIELD_IN(PARAMETER, 2),
	PARAMETER_FLAG = FIELD_IN(PARAMETER_VALUE, 1),
	TENSOR = 5,
	TENSOR_NAME = FIELD_IN(TENSOR, 1),
	TENSOR_SHAPE = FIELD_IN(TENSOR, 3),
	TENSOR_CONTENTS = FIELD_IN(TENSOR, 5),
};
enum { WANTED_OUTPUT = 6, WANTED_OUTPUT_NAME = FIELD_IN(WANTED_OUTPUT, 1), RAW_INPUT = 7 };
enum { RAW_OUTPUT = 6 };
/* The fields of ModelStreamInferResponse. */
enum { ERROR_MESSAGE = 1, RESPONSE = 2 };

enum meaning {
	MEANS_NOTHING,
	MEANS_TEXT,
	MEANS_TOKEN_IDS,
	MEANS_LENGTHS,
	MEANS_SETTING,
	MEANS_STREAM,
	MEANS_STOP,
	MEANS_OUTPUT_TEXT,
	MEANS_OUTPUT_IDS,
};

/* The names that the TensorRT-LLM, vLLM and FasterTransformer backends give their tensors. */
static const struct {
	const char *name;
	enum meaning meaning;
} tensor_names[] = {
	{ "text_input", MEANS_TEXT },
	{ "input_ids", MEANS_TOKEN_IDS },
	{ "input_lengths", MEANS_LENGTHS },
	{ "max_tokens", MEANS_SETTING },
	{ "request_output_len", MEANS_SETTING },
	{ "sampling_parameters", MEANS_SETTING },
	{ "stream", MEANS_STREAM },
	{ "streaming", MEANS_STREAM },
	{ "stop", MEANS_STOP },
	{ "text_output", MEANS_OUTPUT_TEXT },
	{ "output_ids", MEANS_OUTPUT_IDS },
};

static enum meaning meaning_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(tensor_names); i++)
		if (!strcmp(name, tensor_names[i].name))
			return tensor_names[i].meaning;
	return MEANS_NOTHING;
}

static enum meaning meaning_at(const struct tensors *tensors, size_t index)
{
	return index < MAX_TENSORS ? tensors->meanings[index] : MEANS_NOTHING;
}

static bool enters_common(struct tensors *tensors, uint64_t path)
{
	tensors->count += path == TENSOR;
	return path == PARAMETER || path == PARAMETER_VALUE || path == TENSOR ||
	       path == TENSOR_CONTENTS;
}

/* Remembers what a tensor's name means. For a tensor's contents, raw or typed, returns that. */
static enum meaning take_tensor(struct tensors *tensors, uint64_t path, uint64_t raw_path,
				const char *bytes)
{
	if (path == TENSOR_NAME && tensors->count <= MAX_TENSORS)
		tensors->meanings[tensors->count - 1] = meaning_of(bytes);
	if (path == raw_path)
		return meaning_at(tensors, tensors->raw_count++);
	return path >> 8 == TENSOR_CONTENTS ? meaning_at(tensors, tensors->count - 1) :
					      MEANS_NOTHING;
}

static bool is_set(const struct protobuf_field *field)
{
	for (size_t i = 0; i < field->kept_bytes; i++)
		if (field->bytes[i])
			return true;
	return !field->kept_bytes && field->value;
}

/* The last dimension if the tensor is a batch of one, or else UNKNOWN. */
static int64_t row_length(const struct protobuf_field *shape)
{
	const unsigned char *bytes = (const unsigned char *)shape->bytes;
	struct reader reader = { bytes, bytes + shape->kept_bytes };
	uint64_t length = 0;

	while (reader.at < reader.end && length <= 1)
		length = get_varint(&reader);
	return reader.at == reader.end && length && length <= INT32_MAX ? (int64_t)length : UNKNOWN;
}

static bool request_enters(void *context, uint64_t path)
{
	struct inference_request *request = context;

	return enters_common(&request->tensors, path) || path == WANTED_OUTPUT;
}

static void take_input(struct inference_request *request, const struct protobuf_field *field)
{
	enum meaning meaning = take_tensor(&request->tensors, field->path, RAW_INPUT, field->bytes);
	enum meaning latest = meaning_at(&request->tensors, request->tensors.count - 1);
	uint32_t length;

	request->has_text |= latest == MEANS_TEXT;
	request->has_token_ids |= latest == MEANS_TOKEN_IDS;
	request->asks_for_tokens |= latest == MEANS_SETTING || latest == MEANS_STREAM;
	if (field->path == TENSOR_SHAPE && latest == MEANS_TOKEN_IDS && !request->has_lengths)
		request->prompt_tokens = row_length(field);
	if (meaning == MEANS_STREAM)
		request->stream = is_set(field);
	if (meaning == MEANS_STOP)
		request->stops = field->value == 1 && is_set(field);
	/* The ids may be padded, so input_lengths counts for more than their shape. */
	if (meaning == MEANS_LENGTHS) {
		memcpy(&length, field->bytes, sizeof(length));
		request->has_lengths = true;
		request->prompt_tokens =
			field->path == RAW_INPUT && field->kept_bytes == sizeof(length) ? length :
											  UNKNOWN;
	}
}

static void request_take(void *context, const struct protobuf_field *field)
{
	struct inference_request *request = context;

	if (field->path == MODEL_NAME)
		memcpy(request->model, field->bytes, field->kept_bytes + 1);
	else if (field->path == ID)
		memcpy(request->id, field->bytes, field->kept_bytes + 1);
	else if (field->path == PARAMETER_NAME)
		request->in_final_parameter =
			!strcmp(field->bytes, "triton_enable_empty_final_response");
	else if (field->path == PARAMETER_FLAG && request->in_final_parameter)
		request->wants_final_response = field->value;
	else if (field->path == WANTED_OUTPUT_NAME)
		request->asks_for_tokens |= meaning_of(field->bytes) >= MEANS_OUTPUT_TEXT;
	else
		take_input(request, field);
}

/* The path within the ModelInferResponse, or 0 for a field outside it. */
static uint64_t unwrapped(const struct inference_response *response, uint64_t path)
{
	int shift = 0;

	if (response->is_unwrapped)
		return path;
	while (path >> shift > UINT8_MAX)
		shift += 8;
	return path >> shift == RESPONSE ? path & ((UINT64_C(1) << shift) - 1) : 0;
}

static bool response_enters(void *context, uint64_t path)
{
	struct inference_response *response = context;

	if (path == RESPONSE && !response->is_unwrapped) {
		response->is_present = true;
		return true;
	}
	return enters_common(&response->tensors, unwrapped(response, path));
}

static void response_take(void *context, const struct protobuf_field *field)
{
	struct inference_response *response = context;

	if (field->path == ERROR_MESSAGE) {
		response->is_unwrapped |= response->requested_model &&
					  !strcmp(field->bytes, response->requested_model);
		response->has_error = !response->is_unwrapped && field->kept_bytes;
		response->is_present = true;
	}

	uint64_t path = unwrapped(response, field->path);
	enum meaning meaning = take_tensor(&response->tensors, path, RAW_OUTPUT, field->bytes);

	if (path == ID)
		memcpy(response->id, field->bytes, field->kept_bytes + 1);
	else if (path == PARAMETER_NAME)
		response->in_final_parameter = !strcmp(field->bytes, "triton_final_response");
	else if (path == PARAMETER_FLAG && response->in_final_parameter)
		response->is_final = field->value != 0;
	else if (meaning == MEANS_OUTPUT_TEXT) /* an empty string is four zero bytes */
		response->has_token |= is_set(field);
	else if (meaning == MEANS_OUTPUT_IDS)
		response->has_token |= field->value > 0;
}

const struct protobuf_handler inference_request_handler = { request_enters, request_take };
const struct protobuf_handler inference_response_handler = { response_enters, response_take };
