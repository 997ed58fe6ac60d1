/* The list of engines, and look-ups in it. A new engine needs one row here. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"
#include "engine/llama/llama.h"
#include "engine/sglang/sglang.h"
#include "engine/trtllm/trtllm.h"
#include "engine/vllm/vllm.h"

/* clang-format off */
const struct engine *const engines[] = {
	&vllm_engine,
	&trtllm_engine,
	&sglang_engine,
	&llama_engine,
	NULL,
};
/* clang-format on */

const struct engine *engine_named(const char *name)
{
	for (const struct engine *const *engine = engines; name && *engine; engine++)
		if (!strcmp((*engine)->name, name))
			return *engine;
	return NULL;
}

const struct engine *engine_or_default(const char *name)
{
	static const struct engine unknown = { .title = "an engine" };

	return engine_named(name) ?: &unknown;
}

bool engines_use_id_header(const char *path)
{
	for (const struct engine *const *engine = engines; path && *engine; engine++) {
		const char *ending = (*engine)->traits.path_ignoring_id_header;

		if (ending && ends_with(path, ending))
			return false;
	}
	return true;
}

const struct grpc_method *engines_grpc_method(size_t index)
{
	for (const struct engine *const *engine = engines; *engine; engine++)
		for (const struct grpc_method *method = (*engine)->grpc_methods;
		     method && method->path; method++)
			if (!index--)
				return method;
	return NULL;
}

static char *join_titles(char to[ENGINE_TITLES_BYTES], const char *conjunction, bool only_probed)
{
	const char *titles[ARRAY_SIZE(engines)];
	size_t count = 0;

	for (const struct engine *const *engine = engines; *engine; engine++)
		if (!only_probed || (*engine)->calls)
			titles[count++] = (*engine)->title;
	*to = '\0';
	for (size_t i = 0; i < count; i++) {
		size_t used = strlen(to), room = ENGINE_TITLES_BYTES - used;

		if (i && i + 1 == count)
			snprintf(to + used, room, " %s %s", conjunction, titles[i]);
		else
			snprintf(to + used, room, "%s%s", i ? ", " : "", titles[i]);
	}
	return to;
}

char *engine_titles(char to[ENGINE_TITLES_BYTES], const char *conjunction)
{
	return join_titles(to, conjunction, false);
}

char *engine_titles_needing_uprobes(char to[ENGINE_TITLES_BYTES], const char *conjunction)
{
	return join_titles(to, conjunction, true);
}

const char *engine_example_command(void)
{
	return engines[0]->example_command;
}
