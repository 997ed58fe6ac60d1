/* The table of known routers and proxies, and the look-up of a command line in it. */
#include "engine/routers.h"

#include <string.h>

#include "base/text.h"
#include "engine/options.h"

static const struct known_router routers[] = {
	{ "vllm-router", { "vllm-router", "vllm_router.launch_router", "vllm::router" } },
	{ "sglang-router",
	  { "sglang-router", "sgl-model-gateway", "sglang_router.launch_router",
	    "sglang_router.launch_server", "sglang::router" } },
	{ "smg", { "smg", "smg.launch_router", "smg::router" } },
	{ "litellm", { "litellm", "litellm.proxy.proxy_cli" } },
	{ "dynamo.frontend", { "dynamo.frontend" } },
	{ "llm-d-sidecar", { "pd-sidecar", "llm-d-routing-sidecar" } },
	{ "nginx", { "nginx", "nginx: " }, .is_general = true },
	{ "envoy", { "envoy" }, .is_general = true },
	{ "haproxy", { "haproxy" }, .is_general = true },
};

/* A command that ends in a space is the start of a title, as in "nginx: worker process". */
static bool runs(const char *word, const char *command)
{
	return ends_with(command, " ") ? starts_with(word, command) : is_program(word, command);
}

const struct known_router *known_router_of(char *const *argv)
{
	const char *word = *skip_python(argv);

	for (size_t i = 0; word && i < ARRAY_SIZE(routers); i++)
		for (size_t j = 0; j < MAX_ROUTER_COMMANDS && routers[i].commands[j]; j++)
			if (runs(word, routers[i].commands[j]))
				return &routers[i];
	return NULL;
}
