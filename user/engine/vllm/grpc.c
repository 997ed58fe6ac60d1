/*
 * vLLM's two gRPC services: VllmEngine, which smg defines and 'vllm serve --grpc' serves, and the
 * Rust front end's Inference, on --grpc-port.
 */
#include "engine/vllm/vllm.h"

enum { CHUNK = 1, COMPLETE };

static const struct response_format engine_response = {
	.fields =
		(const struct response_field[]){
			{ FIELD_IN(CHUNK, 1), RESPONSE_NEW_IDS },
			{ FIELD_IN(CHUNK, 2), RESPONSE_PROMPT_TOKENS },
			{ FIELD_IN(CHUNK, 4), RESPONSE_CACHED_TOKENS },
			{ FIELD_IN(CHUNK, 7), RESPONSE_CHOICE },
			{ FIELD_IN(COMPLETE, 2), RESPONSE_FINISH_NAME },
			{ FIELD_IN(COMPLETE, 3), RESPONSE_PROMPT_TOKENS },
			{ FIELD_IN(COMPLETE, 4), RESPONSE_TOTAL },
			{ FIELD_IN(COMPLETE, 5), RESPONSE_CACHED_TOKENS },
			{ FIELD_IN(COMPLETE, 8), RESPONSE_CHOICE },
			{},
		},
	.omits_zero_cached = true,
};

enum { PROMPT_INFO = 1, OUTPUTS, FINISH_INFO = FIELD_IN(OUTPUTS, 8) };

static const struct response_format inference_response = {
	.fields =
		(const struct response_field[]){
			{ FIELD_IN(PROMPT_INFO, 1), RESPONSE_PROMPT_TOKENS },
			{ FIELD_IN(OUTPUTS, 1), RESPONSE_CHOICE },
			{ FIELD_IN(OUTPUTS, 3), RESPONSE_NEW_COUNT },
			{ FIELD_IN(FINISH_INFO, 1), RESPONSE_TOTAL },
			{ FIELD_IN(FINISH_INFO, 2), RESPONSE_FINISH_CODE },
			{ FIELD_IN(FINISH_INFO, 9), RESPONSE_CACHED_TOKENS },
			{},
		},
	.finish_codes = { NULL, "length", "stop", "abort" },
};

/* Its request needs a prompt, as text or as ids, and criteria for stopping. */
#define INFERENCE_REQUEST \
	.response = &inference_response, .model_field = 2, .shape = "wwbbfbbbbbnn", \
	.needs = { FIELD_BIT(3) | FIELD_BIT(4), FIELD_BIT(8) }

const struct grpc_method vllm_grpc_methods[] = {
	{
		.path = "/vllm.grpc.engine.VllmEngine/Generate",
		.response = &engine_response,
		.stream_field = 5,
		.shape = "wmbbnbbbnbb",
		/* A prompt, as ids or as text, and sampling parameters. */
		.needs = { FIELD_BIT(2) | FIELD_BIT(3), FIELD_BIT(4) },
	},
	{ .path = "/vllm.grpc.engine.VllmEngine/Abort" },
	{ .path = "/vllm.Inference/Generate", INFERENCE_REQUEST },
	{ .path = "/vllm.Inference/GenerateStream", INFERENCE_REQUEST, .always_streams = true },
	{ .path = "/vllm.Control/Abort" },
	{},
};
