#include "engine/engine.h"

#include <string.h>

#include "engine/llama/llama.h"
#include "engine/vllm/vllm.h"

static const struct engine vllm = {
	.name = "vllm",
	.title = "vLLM",
	.package = "vllm",
	.role = vllm_role,
	.rank = vllm_rank,
	.config_path = vllm_config_path,
	.scheduling = vllm_scheduling,
	.recognise = vllm_recognise,
	.decode = vllm_decode,
	.name_job = vllm_name_job,
	.key_of_response = vllm_key_of_response,
};

static const struct engine llama = {
	.name = "llama.cpp",
	.title = "llama.cpp",
	.role = llama_role,
	.name_job = llama_name_job,
	.calls = &llama_calls,
};

const struct engine *const engines[] = { &vllm, &llama, NULL };

const struct engine *engine_named(const char *name)
{
	for (const struct engine *const *engine = engines; name && *engine; engine++)
		if (!strcmp((*engine)->name, name))
			return *engine;
	return NULL;
}
