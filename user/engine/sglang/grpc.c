/* SglangScheduler, the gRPC service that smg defines and 'sglang serve --smg-grpc-mode' serves. */
#include "engine/sglang/sglang.h"

enum { CHUNK = 2, COMPLETE };

static const struct response_format response = {
	.fields =
		(const struct response_field[]){
			{ FIELD_IN(CHUNK, 1), RESPONSE_NEW_IDS },
			{ FIELD_IN(CHUNK, 2), RESPONSE_PROMPT_TOKENS },
			{ FIELD_IN(CHUNK, 4), RESPONSE_CACHED_TOKENS },
			{ FIELD_IN(CHUNK, 8), RESPONSE_CHOICE },
			{ FIELD_IN(COMPLETE, 2), RESPONSE_FINISH_NAME },
			{ FIELD_IN(COMPLETE, 3), RESPONSE_PROMPT_TOKENS },
			{ FIELD_IN(COMPLETE, 4), RESPONSE_TOTAL },
			{ FIELD_IN(COMPLETE, 5), RESPONSE_CACHED_TOKENS },
			{ FIELD_IN(COMPLETE, 11), RESPONSE_CHOICE },
			{},
		},
	.omits_zero_cached = true,
};

const struct grpc_method sglang_grpc_methods[] = {
	{
		.path = "/sglang.grpc.scheduler.SglangScheduler/Generate",
		.response = &response,
		.stream_field = 17,
		.shape = "wmbbnnnbnbbbnbbnnn",
		.needs = { FIELD_BIT(2), FIELD_BIT(4) }, /* the prompt, and sampling parameters */
	},
	{ .path = "/sglang.grpc.scheduler.SglangScheduler/Abort" },
	{},
};
