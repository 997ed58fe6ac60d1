/* The little that ttft keeps of Triton's ModelInferRequest and its responses. None of it is text.
 */
#pragma once

#include "wire/codec/protobuf.h"

/* Tensors of one message that are looked at. */
#define MAX_TENSORS 128

struct tensors {
	size_t count, raw_count;
	uint8_t meanings[MAX_TENSORS];
};

struct inference_request {
	char model[MAX_FIELD_BYTES + 1], id[MAX_FIELD_BYTES + 1];
	bool has_text, has_token_ids;
	bool asks_for_tokens;	   /* it has a setting or an output that only a generation has */
	bool stops;		   /* it cancels the earlier request with its id */
	bool wants_final_response; /* it asks for a final response, even an empty one */
	bool has_lengths;
	int64_t stream, prompt_tokens;
	struct tensors tensors;
	bool in_final_parameter;
};

struct inference_response {
	char id[MAX_FIELD_BYTES + 1];
	bool is_unwrapped; /* ModelInfer's, which no ModelStreamInferResponse wraps */
	/* If the method is not known, the model asked for. Only a bare response begins with it. */
	const char *requested_model;
	bool is_present, has_error, has_token;
	int64_t is_final;
	struct tensors tensors;
	bool in_final_parameter;
};

/* Their contexts are those structs, all zeros but for the integers, which start as UNKNOWN. */
extern const struct protobuf_handler inference_request_handler, inference_response_handler;
