/* Protobuf handlers for the requests and responses of any struct grpc_method. */
#include "wire/api/grpc_methods.h"

#include <string.h>

const struct grpc_method *grpc_method_for_path(grpc_method_list *list, const char *path)
{
	const struct grpc_method *method;

	for (size_t i = 0; list && (method = list(i)); i++)
		if (!strcmp(method->path, path))
			return method;
	return NULL;
}

static bool is_word(const struct protobuf_field *field)
{
	for (size_t i = 0; i < field->kept_bytes; i++)
		if (field->bytes[i] <= ' ' || field->bytes[i] > '~')
			return false;
	return field->value && field->value <= MAX_GRPC_ID_BYTES;
}

static char shape_of(const struct protobuf_field *field)
{
	if (field->type != WIRE_LENGTH)
		return field->type == WIRE_VARINT ? 'n' : 'f';
	return is_word(field) ? 'w' : 'm';
}

static void request_take(void *context, const struct protobuf_field *field)
{
	struct grpc_request *request = context;

	if (field->path > MAX_REQUEST_FIELD)
		return;
	request->present |= FIELD_BIT(field->path);
	request->nonzero |= field->value ? FIELD_BIT(field->path) : 0;
	request->shape[field->path] = shape_of(field);
	/* The start of a longer id could be that of another request too. */
	if (field->path == GRPC_ID_FIELD && field->kept_bytes <= MAX_GRPC_ID_BYTES)
		memcpy(request->id, field->bytes, field->kept_bytes + 1);
	/* With no path, this field could as well be another method's prompt. */
	if (request->method && field->path == request->method->model_field)
		memcpy(request->model, field->bytes, field->kept_bytes + 1);
}

bool grpc_request_fits(const struct grpc_request *request, const struct grpc_method *method)
{
	for (size_t i = 0; i < MAX_REQUEST_FIELD && method->shape[i]; i++) {
		char seen = request->shape[i + 1], wanted = method->shape[i];

		if (seen && seen != wanted && !(wanted == 'b' && (seen == 'w' || seen == 'm')))
			return false;
	}
	return request->present & method->needs[0] && request->present & method->needs[1];
}

bool grpc_request_streams(const struct grpc_request *request, const struct grpc_method *method)
{
	return method->always_streams || request->nonzero & FIELD_BIT(method->stream_field);
}

struct grpc_response grpc_response_new(const struct response_format *format)
{
	return (struct grpc_response){ format, .total = UNKNOWN, .prompt_tokens = UNKNOWN,
				       .cached_tokens = format->omits_zero_cached ? 0 : UNKNOWN };
}

static bool response_enters(void *context, uint64_t path)
{
	const struct grpc_response *response = context;

	for (const struct response_field *field = response->format->fields; field->path; field++)
		for (uint64_t outer = field->path >> 8; outer; outer >>= 8)
			if (outer == path)
				return true;
	return false;
}

/* The message's own bytes are not passed on: in a misread message they could be generated text. */
static const char *finish_named(const char *name)
{
	static const char *const names[] = { "stop", "length", "abort", "error", "repetition" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(name, names[i]))
			return names[i];
	return "other";
}

static const char *finish_coded(const struct response_format *format, uint64_t code)
{
	return code < ARRAY_SIZE(format->finish_codes) ? format->finish_codes[code] : "other";
}

static void take_meaning(struct grpc_response *response, enum response_meaning meaning,
			 const struct protobuf_field *field)
{
	int64_t count = (int64_t)MIN(field->value, INT32_MAX);

	switch (meaning) {
	case RESPONSE_NEW_IDS:
		response->new_tokens += field->varints;
		break;
	case RESPONSE_NEW_COUNT:
		response->new_tokens = count;
		break;
	case RESPONSE_TOTAL:
		response->total = count;
		break;
	case RESPONSE_PROMPT_TOKENS:
		response->prompt_tokens = count;
		break;
	case RESPONSE_CACHED_TOKENS:
		response->cached_tokens = count;
		break;
	case RESPONSE_CHOICE:
		response->choice = count;
		break;
	case RESPONSE_FINISH_NAME:
		response->finish_reason = finish_named(field->bytes);
		break;
	case RESPONSE_FINISH_CODE:
		response->finish_reason = finish_coded(response->format, field->value);
		break;
	}
}

static void response_take(void *context, const struct protobuf_field *field)
{
	struct grpc_response *response = context;
	const struct response_field *row = response->format->fields;

	while (row->path && row->path != field->path)
		row++;
	if (!row->path)
		return;

	bool wants_bytes = row->meaning == RESPONSE_NEW_IDS || row->meaning == RESPONSE_FINISH_NAME;

	response->has_known_field = true;
	response->has_wrong_type |= field->type != (wants_bytes ? WIRE_LENGTH : WIRE_VARINT);
	take_meaning(response, row->meaning, field);
}

/* All that is needed of a request is at its top level, so its prompt is never walked. */
const struct protobuf_handler grpc_request_handler = { .take = request_take };
const struct protobuf_handler grpc_response_handler = { response_enters, response_take,
							.counts_varints = true };
