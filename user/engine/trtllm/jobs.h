/*
 * Sends the events of a request. The engine channel shows its submission and its responses, under
 * the front end's id. The worker's calls show its steps, under the engine's own id. The two are
 * bound together at the first response, and only then are the request's marks sent. If the response
 * has the engine's own times, they check what the calls showed, or take its place.
 */
#pragma once

#include "engine/trtllm/times.h"

struct command {
	int64_t client_id, prompt_tokens, samples;
	bool streams;
	enum serving_role role;
	int64_t shared_id; /* of a disaggregated request, or UNKNOWN; it becomes the engine id */
};

/* A postprocess worker's response has only client_id and the two flags. */
struct response {
	int64_t client_id, engine_id, tokens, cached_tokens;
	bool is_final, failed;
	struct request_times times;
};

void trtllm_submit(const struct origin *origin, const struct command *command);
void trtllm_cancel(const struct origin *origin, int64_t client_id);
void trtllm_respond(const struct origin *origin, const struct response *response);
