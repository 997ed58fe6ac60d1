#include "wire/api/dialect.h"

#include <string.h>

#include "base/text.h"

#define MAX_REASON_BYTES 32

/* A list of paths into an event. The first that holds something counts. */
#define PATHS(...) ((const char *const[]){ __VA_ARGS__, NULL })
typedef const char *const *paths_t;

/* An API whose events have a "type" gives them meaning by type. */
struct typed_event {
	const char *type;
	paths_t reasoning, answer;
	bool is_last, is_error;
};

struct shape {
	bool has_choices; /* reasoning, answer and finish_reason are then within each choice */
	bool has_index;	  /* each event is of one choice, and a whole reply may be a list of them */
	const struct typed_event *types;
	paths_t reasoning, answer, finish_reason, is_last;
	paths_t id, model;
	paths_t prompt_tokens, cached_tokens, output_tokens;
	/* Anthropic's input_tokens leaves out what was read from the cache or written to it. */
	paths_t cache_written_tokens;
};

static const struct shape openai = {
	.has_choices = true,
	.reasoning = PATHS("delta.reasoning", "delta.reasoning_content", "message.reasoning",
			   "message.reasoning_content"),
	.answer = PATHS("delta.content", "text", "delta.tool_calls", "delta.function_call",
			"delta.refusal", "message.content", "message.tool_calls",
			"message.function_call", "message.refusal"),
	.finish_reason = PATHS("finish_reason"),
	.id = PATHS("id"),
	.model = PATHS("model"),
	.prompt_tokens = PATHS("usage.prompt_tokens"),
	.cached_tokens = PATHS("usage.prompt_tokens_details.cached_tokens"),
	.output_tokens = PATHS("usage.completion_tokens"),
};

static const struct shape vllm_tokens = {
	.has_choices = true,
	.answer = PATHS("token_ids"),
	.finish_reason = PATHS("finish_reason"),
	.id = PATHS("request_id"),
	.prompt_tokens = PATHS("usage.prompt_tokens"),
	.output_tokens = PATHS("usage.completion_tokens"),
};

static const struct shape responses = {
	.types =
		(const struct typed_event[]){
			{ "response.output_text.delta", .answer = PATHS("delta") },
			{ "response.refusal.delta", .answer = PATHS("delta") },
			{ "response.function_call_arguments.delta", .answer = PATHS("delta") },
			{ "response.custom_tool_call_input.delta", .answer = PATHS("delta") },
			{ "response.mcp_call_arguments.delta", .answer = PATHS("delta") },
			{ "response.code_interpreter_call_code.delta", .answer = PATHS("delta") },
			{ "response.reasoning_text.delta", .reasoning = PATHS("delta") },
			{ "response.reasoning_summary_text.delta", .reasoning = PATHS("delta") },
			{ "response.reasoning.delta", .reasoning = PATHS("delta") },
			{ "response.completed", .is_last = true },
			{ "response.incomplete", .is_last = true },
			{ "response.failed", .is_error = true },
			{},
		},
	.answer = PATHS("output"),
	.finish_reason = PATHS("response.incomplete_details.reason", "incomplete_details.reason"),
	.id = PATHS("response.id", "id"),
	.model = PATHS("response.model", "model"),
	.prompt_tokens = PATHS("response.usage.input_tokens", "usage.input_tokens"),
	.cached_tokens = PATHS("response.usage.input_tokens_details.cached_tokens",
			       "usage.input_tokens_details.cached_tokens"),
	.output_tokens = PATHS("response.usage.output_tokens", "usage.output_tokens"),
};

static const struct shape anthropic = {
	.types =
		(const struct typed_event[]){
			{ "content_block_delta", PATHS("delta.thinking"),
			  PATHS("delta.text", "delta.partial_json") },
			{ "content_block_start",
			  PATHS("content_block.thinking", "content_block.data"),
			  PATHS("content_block.text", "content_block.name") },
			{ "message_stop", .is_last = true },
			{},
		},
	.answer = PATHS("content"),
	.finish_reason = PATHS("delta.stop_reason", "stop_reason"),
	.id = PATHS("message.id", "id"),
	.model = PATHS("message.model", "model"),
	.prompt_tokens = PATHS("usage.input_tokens", "message.usage.input_tokens"),
	.cached_tokens =
		PATHS("usage.cache_read_input_tokens", "message.usage.cache_read_input_tokens"),
	.cache_written_tokens = PATHS("usage.cache_creation_input_tokens",
				      "message.usage.cache_creation_input_tokens"),
	.output_tokens = PATHS("usage.output_tokens"),
};

static const struct shape llama_cpp = {
	.has_index = true,
	.answer = PATHS("content"),
	.finish_reason = PATHS("stop_type"),
	.is_last = PATHS("stop"),
	.model = PATHS("model"),
	.prompt_tokens = PATHS("tokens_evaluated"),
};

static const struct shape ollama = {
	.reasoning = PATHS("thinking", "message.thinking"),
	.answer = PATHS("response", "message.content", "message.tool_calls"),
	.finish_reason = PATHS("done_reason"),
	.is_last = PATHS("done"),
	.model = PATHS("model"),
	.prompt_tokens = PATHS("prompt_eval_count"),
	.output_tokens = PATHS("eval_count"),
};

/* SGLang, vLLM's demo server, TGI and Triton share their paths, and no field clashes. */
static const struct shape generate = {
	.answer = PATHS("text", "token.text", "text_output", "generated_text", "0.text"),
	.finish_reason = PATHS("meta_info.finish_reason.type", "details.finish_reason"),
	.id = PATHS("meta_info.id", "id"),
	.model = PATHS("model_name"),
	.prompt_tokens = PATHS("meta_info.prompt_tokens", "details.input_length"),
	.cached_tokens = PATHS("meta_info.cached_tokens"),
	.output_tokens = PATHS("meta_info.completion_tokens", "details.generated_tokens"),
};

struct dialect {
	const char *path; /* a gateway may put anything before it, unless it is exact */
	const struct shape *shape;
	bool exact;
	bool streams_by_default;
	bool is_shared; /* it serves other requests too, and the body tells which this is */
};

/* The first match counts. */
static const struct dialect dialects[] = {
	{ "/completions", &llama_cpp, .exact = true },
	{ "/completions", &openai },
	{ "/chat/completions/batch", &openai },
	{ "/invocations", .is_shared = true },
	{ "/responses", &responses },
	{ "/v1/messages", &anthropic },
	{ "/completion", &llama_cpp },
	{ "/infill", &llama_cpp },
	{ "/api/chat", &ollama, .streams_by_default = true },
	{ "/api/generate", &ollama, .streams_by_default = true },
	{ "/inference/v1/generate", &vllm_tokens },
	{ "/generate", &generate },
	{ "/generate_stream", &generate, .streams_by_default = true },
};

const struct dialect *dialect_for_path(const char *path)
{
	for (const struct dialect *d = dialects; d < dialects + ARRAY_SIZE(dialects); d++)
		if (d->exact ? !strcmp(path, d->path) : ends_with(path, d->path))
			return d;
	return NULL;
}

const struct dialect *dialect_unnamed(void)
{
	static const struct dialect unnamed;

	return &unnamed;
}

static bool has_any(struct json value, paths_t paths)
{
	while (*paths && !json_get(value, *paths).token)
		paths++;
	return *paths;
}

bool dialect_is_shared(const struct dialect *dialect)
{
	return dialect->is_shared;
}

bool dialect_is_generation(const struct dialect *dialect, struct json body)
{
	/* An embedding can be asked for with messages too. */
	if (dialect->is_shared && has_any(body, PATHS("messages", "prompt")))
		return !has_any(body, PATHS("encoding_format", "dimensions", "task"));
	return has_any(body,
		       PATHS("messages", "prompt", "input", "inputs", "text", "text_input")) &&
	       has_any(body, PATHS("stream", "max_tokens", "max_completion_tokens",
				   "max_output_tokens", "n_predict", "sampling_params"));
}

static const struct shape *shape_by_look(struct json root)
{
	char type[JSON_STRING_BYTES];

	if (has_any(root, PATHS("output", "response.id")))
		return &responses;
	if (json_string(json_get(root, "type"), type))
		return starts_with(type, "response.") ? &responses : &anthropic;
	if (has_any(root, PATHS("done")))
		return &ollama;
	if (has_any(root, PATHS("choices.0.token_ids")) && has_any(root, PATHS("request_id")))
		return &vllm_tokens;
	return has_any(root, PATHS("stop", "0.stop")) ? &llama_cpp : &generate;
}

const char *dialect_other_endpoint(const char *path)
{
	static const char *const endpoints[] = {
		"/metrics",
		"/health",
		"/health_generate",
		"/v1/models",
		"/tokenize",
		"/detokenize",
		"/count_tokens",
		"/embeddings",
		"/pooling",
		"/classify",
		"/score",
		"/rerank",
		"/audio/transcriptions",
		"/audio/translations",
		"/load_lora_adapter",
		"/unload_lora_adapter",
		"/reset_prefix_cache",
		"/flush_cache",
		"/start_profile",
		"/stop_profile",
		"/openapi.json",
		"/slots",
	};

	for (size_t i = 0; i < ARRAY_SIZE(endpoints); i++)
		if (ends_with(path, endpoints[i]))
			return endpoints[i];
	return NULL;
}

bool dialect_streams_by_default(const struct dialect *dialect)
{
	return dialect->streams_by_default;
}

/* Gives the first that holds some, or nothing. */
static struct json find_output(struct json value, paths_t paths)
{
	for (; paths && *paths; paths++) {
		struct json found = json_get(value, *paths), first = json_item(found, 0);

		/* A list of texts counts by its first. Objects that deep have been emptied. */
		if (first.token ? json_has_content(first) || json_is_object(first) ||
					  known(json_count(first)) :
				  json_has_content(found))
			return found;
	}
	return (struct json){};
}

static const char *find_string(struct json value, paths_t paths, char to[JSON_STRING_BYTES])
{
	for (; paths && *paths; paths++)
		if (json_string(json_get(value, *paths), to))
			return to;
	return NULL;
}

static int64_t find_count(struct json value, paths_t paths)
{
	int64_t count = UNKNOWN;

	for (; paths && *paths && !known(count); paths++)
		count = json_count(json_get(value, *paths));
	return count;
}

static void send_event(struct reply_reader *reader, const struct event *stamp, struct event event)
{
	reader->events_sent++;
	event.time_ns = stamp->time_ns;
	event.exchange = stamp->exchange;
	event_send(&reader->sink, &event);
}

static void read_identity(struct reply_reader *reader, struct json root, const struct shape *shape,
			  const struct event *stamp)
{
	char id[JSON_STRING_BYTES], model[JSON_STRING_BYTES];
	struct event event = { EVENT_IDENTITY };

	event.identity.response_id = find_string(root, shape->id, id);
	event.identity.model = find_string(root, shape->model, model);
	reader->identified = event.identity.response_id || event.identity.model;
	if (reader->identified)
		send_event(reader, stamp, event);
}

static void send_chunk(struct reply_reader *reader, const struct event *stamp)
{
	send_event(reader, stamp,
		   (struct event){ EVENT_CHUNK,
				   .chunk = { reader->last_choice, reader->last_content } });
}

/* Returns its output. */
static struct json read_choice(struct reply_reader *reader, struct json choice,
			       const struct shape *shape, const struct typed_event *meaning,
			       const struct event *stamp)
{
	int64_t index = shape->has_choices || shape->has_index ?
				MAX(json_count(json_get(choice, "index")), 0) :
				0;
	struct json answer = find_output(choice, meaning->answer);
	struct json output = answer.token ? answer : find_output(choice, meaning->reasoning);
	char reason[JSON_STRING_BYTES];

	reader->last_choice = index;
	reader->last_content = answer.token ? CONTENT_ANSWER :
			       output.token ? CONTENT_REASONING :
					      CONTENT_NONE;
	send_chunk(reader, stamp);
	if (find_string(choice, shape->finish_reason, reason) && strcmp(reason, "none") != 0) {
		reason[MAX_REASON_BYTES] = '\0';
		send_event(reader, stamp,
			   (struct event){ EVENT_FINISH, .finish = { index, reason } });
	}
	return output;
}

static void read_usage(struct reply_reader *reader, struct json root, const struct shape *shape,
		       const struct event *stamp)
{
	int64_t prompt = find_count(root, shape->prompt_tokens);
	int64_t cached = find_count(root, shape->cached_tokens);
	int64_t output = find_count(root, shape->output_tokens);

	if (shape->cache_written_tokens && known(prompt))
		prompt += MAX(cached, 0) + MAX(find_count(root, shape->cache_written_tokens), 0);

	/* llama.cpp adds these to the last event of most of its APIs. */
	struct json timings = json_get(root, "timings");
	int64_t computed = json_count(json_get(timings, "prompt_n"));

	if (!known(cached))
		cached = json_count(json_get(timings, "cache_n"));
	if (!known(prompt) && known(computed) && known(cached))
		prompt = computed + cached;
	if (!known(output))
		output = json_count(json_get(timings, "predicted_n"));
	if (known(prompt) || known(cached) || known(output))
		send_event(reader, stamp,
			   (struct event){ EVENT_USAGE,
					   .usage = { prompt, cached, output,
						      json_milliseconds(
							      json_get(timings, "prompt_ms")) } });
}

static struct typed_event meaning_of(const struct shape *shape, const char *type)
{
	for (const struct typed_event *typed = shape->types; typed && typed->type; typed++)
		if (!strcmp(typed->type, type))
			return *typed;
	return (struct typed_event){ type, shape->reasoning, shape->answer,
				     .is_error = !strcmp(type, "error") };
}

/* Returns the output of its last choice. */
static struct json read_value(struct reply_reader *reader, const struct body_value *value,
			      const struct event *stamp)
{
	const struct shape *shape = reader->dialect->shape ?: shape_by_look(value->json);
	struct json root = value->json, choices = json_get(root, "choices"), output = {};
	char type[JSON_STRING_BYTES], object[JSON_STRING_BYTES];

	/* A bare /completions is llama.cpp's own API, or OpenAI's behind a rewriting proxy. */
	if (choices.token && !shape->has_choices)
		shape = &openai;
	if (shape->has_index && json_item(root, 0).token)
		choices = root;

	struct typed_event meaning =
		meaning_of(shape, json_string(json_get(root, "type"), type) ?: value->sse_name);

	if (meaning.is_error || json_has_content(json_get(root, "error")) ||
	    (json_string(json_get(root, "object"), object) && !strcmp(object, "error"))) {
		send_event(reader, stamp, (struct event){ EVENT_ERROR });
		return output;
	}
	if (!reader->identified)
		read_identity(reader, root, shape, stamp);
	for (int i = 0; json_item(choices, i).token; i++)
		output = read_choice(reader, json_item(choices, i), shape, &meaning, stamp);
	if (root.token && !shape->has_choices && !choices.token)
		output = read_choice(reader, root, shape, &meaning, stamp);
	read_usage(reader, root, shape, stamp);

	/* Where it is one choice that has ended, others may follow. */
	int64_t ended = shape->has_index ? json_count(json_get(root, "index")) : UNKNOWN;

	if (value->is_done || meaning.is_last ||
	    (shape->is_last && json_flag(json_get(root, shape->is_last[0])) == 1))
		send_event(reader, stamp, (struct event){ EVENT_FINISH, .finish = { ended } });
	return output;
}

struct json reply_read(struct reply_reader *reader, const struct body_value *value,
		       const struct event *stamp)
{
	if (value->is_like_last) {
		send_chunk(reader, stamp);
		return (struct json){};
	}
	reader->events_sent = 0;

	struct json output = read_value(reader, value, stamp);

	return reader->events_sent == 1 && json_is_string(output) ? output : (struct json){};
}
