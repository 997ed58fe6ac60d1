/*
 * Sends the events of a request. The engine channel shows its submission and its responses, under
 * the front end's id. The worker's calls show its steps, under the engine's own id. The two are
 * bound together at the first response, and only then are the request's marks sent.
 */
#pragma once

#include "engine/engine.h"

struct command {
	int64_t client_id, prompt_tokens, samples;
	bool streams;
	bool is_prefilled; /* by another server */
};

/* A postprocess worker's response has only client_id and the two flags. */
struct response {
	int64_t client_id, engine_id, tokens, cached_tokens;
	bool is_final, failed;
};

void trtllm_submit(const struct origin *origin, const struct command *command);
void trtllm_cancel(const struct origin *origin, int64_t client_id);
void trtllm_respond(const struct origin *origin, const struct response *response);
