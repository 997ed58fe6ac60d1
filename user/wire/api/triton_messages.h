/*
 * Picks the few fields that ttft needs out of Triton's ModelInferRequest and its responses. No text
 * of a prompt or a completion is kept.
 */
#pragma once

#include "wire/codec/protobuf.h"

/* How many tensors of one message are looked at. */
#define MAX_TENSORS 128

/* What each tensor's name means. Raw contents come later in the message, in the same order. */
struct tensors {
	size_t count, raw_count;
	uint8_t meanings[MAX_TENSORS];
};

struct inference_request {
	char model[MAX_FIELD_BYTES + 1], id[MAX_FIELD_BYTES + 1];
	bool has_text, has_token_ids;
	bool asks_for_tokens;	   /* it has a setting or an output that only a generation has */
	bool stops;		   /* it cancels the earlier request with its id */
	bool wants_final_response; /* even if that response is empty */
	bool has_lengths;
	int64_t stream, prompt_tokens;
	struct tensors tensors;
	bool in_final_parameter;
};

struct inference_response {
	char id[MAX_FIELD_BYTES + 1];
	bool is_unwrapped; /* a reply to ModelInfer, with no ModelStreamInferResponse around it */
	/* Set if the method is unknown: only an unwrapped response starts with this name. */
	const char *requested_model;
	bool is_present, has_error, has_token;
	int64_t is_final;
	struct tensors tensors;
	bool in_final_parameter;
};

/* The context of each is the struct above: all zeros, but with each int64_t set to UNKNOWN. */
extern const struct protobuf_handler inference_request_handler, inference_response_handler;
