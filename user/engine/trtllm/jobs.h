/* Ties what the link says of a request to what the worker's calls did, and sends its events. */
#pragma once

#include "engine/engine.h"

struct command {
	int64_t client_id, prompt_tokens, samples;
	bool streams;
	bool is_prefilled; /* by another server */
};

/* A postprocess worker's has only the first and the flags. */
struct response {
	int64_t client_id, engine_id, tokens, cached_tokens;
	bool is_final, failed;
};

void trtllm_submit(const struct origin *origin, const struct command *command);
void trtllm_cancel(const struct origin *origin, int64_t client_id);
void trtllm_respond(const struct origin *origin, const struct response *response);
