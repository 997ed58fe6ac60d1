/* The table of reply formats. */
#include "wire/api/formats.h"

#include "base/text.h"

/* Completions and Chat Completions, from OpenAI. */
const struct reply_format format_choices = {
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

/* /inference/v1/generate, from vLLM, which replies with token ids and no text. */
const struct reply_format format_token_ids = {
	.has_choices = true,
	.answer = PATHS("token_ids"),
	.finish_reason = PATHS("finish_reason"),
	.id = PATHS("request_id"),
	.prompt_tokens = PATHS("usage.prompt_tokens"),
	.output_tokens = PATHS("usage.completion_tokens"),
};

/* The Responses API, from OpenAI. */
const struct reply_format format_responses = {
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

/* The Messages API, from Anthropic. */
const struct reply_format format_messages = {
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

/* /completion and /infill, from llama.cpp. */
const struct reply_format format_content_stop = {
	.has_index = true,
	.answer = PATHS("content"),
	.finish_reason = PATHS("stop_type"),
	.is_last = PATHS("stop"),
	.model = PATHS("model"),
	.prompt_tokens = PATHS("tokens_evaluated"),
};

/* /api/generate and /api/chat, from Ollama. */
const struct reply_format format_response_done = {
	.reasoning = PATHS("thinking", "message.thinking"),
	.answer = PATHS("response", "message.content", "message.tool_calls"),
	.finish_reason = PATHS("done_reason"),
	.is_last = PATHS("done"),
	.model = PATHS("model"),
	.prompt_tokens = PATHS("prompt_eval_count"),
	.output_tokens = PATHS("eval_count"),
};

/*
 * /generate and /generate_stream, from SGLang, vLLM's demo server, TGI and Triton. Each has its own
 * fields, but no two use a name in different senses, so one format covers all four.
 */
const struct reply_format format_generate = {
	.answer = PATHS("text", "token.text", "text_output", "generated_text", "0.text"),
	.finish_reason = PATHS("meta_info.finish_reason.type", "details.finish_reason"),
	.id = PATHS("meta_info.id", "id"),
	.model = PATHS("model_name"),
	.prompt_tokens = PATHS("meta_info.prompt_tokens", "details.input_length"),
	.cached_tokens = PATHS("meta_info.cached_tokens"),
	.output_tokens = PATHS("meta_info.completion_tokens", "details.generated_tokens"),
};

bool json_has_any(struct json value, paths_t paths)
{
	while (*paths && !json_get(value, *paths).token)
		paths++;
	return *paths;
}

const struct reply_format *format_guess(struct json root)
{
	char type[JSON_STRING_BYTES];

	if (json_has_any(root, PATHS("output", "response.id")))
		return &format_responses;
	if (json_string(json_get(root, "type"), type))
		return starts_with(type, "response.") ? &format_responses : &format_messages;
	if (json_has_any(root, PATHS("done")))
		return &format_response_done;
	if (json_has_any(root, PATHS("choices.0.token_ids")) &&
	    json_has_any(root, PATHS("request_id")))
		return &format_token_ids;
	return json_has_any(root, PATHS("stop", "0.stop")) ? &format_content_stop :
							     &format_generate;
}
