/* The table of paths. */
#include "wire/api/routes.h"

#include <string.h>

#include "base/text.h"

/* The first row that matches is used. */
static const struct api_route routes[] = {
	{ "/completions", &format_content_stop, .exact = true },
	{ "/completions", &format_choices },
	{ "/chat/completions/batch", &format_choices },
	{ "/invocations", .is_shared = true },
	{ "/responses", &format_responses },
	{ "/v1/messages", &format_messages },
	{ "/completion", &format_content_stop },
	{ "/infill", &format_content_stop },
	{ "/api/chat", &format_response_done, .streams_by_default = true },
	{ "/api/generate", &format_response_done, .streams_by_default = true },
	{ "/inference/v1/generate", &format_token_ids },
	{ "/generate", &format_generate },
	{ "/generate_stream", &format_generate, .streams_by_default = true },
};

const struct api_route *route_for_path(const char *path)
{
	for (const struct api_route *route = routes; route < routes + ARRAY_SIZE(routes); route++)
		if (route->exact ? !strcmp(path, route->path) : ends_with(path, route->path))
			return route;
	return NULL;
}

const struct api_route *route_unknown(void)
{
	static const struct api_route unknown;

	return &unknown;
}

bool route_is_generation(const struct api_route *route, struct json body)
{
	/* An embedding can be asked for with messages too. */
	if (route->is_shared && json_has_any(body, PATHS("messages", "prompt")))
		return !json_has_any(body, PATHS("encoding_format", "dimensions", "task"));
	return json_has_any(body,
			    PATHS("messages", "prompt", "input", "inputs", "text", "text_input")) &&
	       json_has_any(body, PATHS("stream", "max_tokens", "max_completion_tokens",
					"max_output_tokens", "n_predict", "sampling_params"));
}

const char *route_other_endpoint(const char *path)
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

bool route_resets_cache(const char *path)
{
	return ends_with(path, "/reset_prefix_cache") || ends_with(path, "/flush_cache");
}
