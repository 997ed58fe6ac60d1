/* Measures the wait for a model to load, and words that and the loading of an adapter. */
#include "diagnose/measure/model_loading.h"

/* clang-format off */
static const struct way {
	const char *name; /* of the evidence, in JSON */
	const char *evidence;
	struct advice advice;
} ways[] = {
	[LOADED_BESIDE_OTHERS] = { "model", "while the router started a process for its model",
		{ SETTING_PRELOAD, "send each model a request before its users do" } },
	[LOADED_IN_PLACE] = { "model_replaced",
		"while the router stopped another model's process, and started one for its model",
		{ SETTING_MODELS, "give each model a server of its own" } },
	[LOADED_ON_WAKING] = { "model_woken",
		"while the server loaded its model again, having unloaded it when idle",
		{ SETTING_STAY_AWAKE, "send a request now and then, so that the server is never idle" } },
};
/* clang-format on */

void measure_model_loading(const struct record *record, struct blame blames[CAUSES])
{
	const struct loading *loading = &record->context->loading;
	struct blame *blame = &blames[CAUSE_MODEL_LOADING];

	if (loading->waited_ns <= 0)
		return;
	blame->ns += loading->waited_ns;
	blame->occasion = loading->started_ns;
	blame_set_name(blame, ways[loading->how].name);
	blames[CAUSE_PREPROCESS].ns -= loading->waited_ns;
}

/* NULL for an adapter. */
static const struct way *way_of(const struct blame *blame)
{
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways); way++)
		if (!strcmp(blame->name, way->name))
			return way;
	return NULL;
}

void word_model_loading(char to[SENTENCE_BYTES], const struct blame *blame)
{
	const struct way *way = way_of(blame);

	sentence_add(to, "%s",
		     way ? way->evidence :
			   "to steps in which the engine changed its LoRA adapters");
}

void advise_model_loading(struct advice *advice, const struct blame *blame)
{
	const struct way *way = way_of(blame);

	if (way)
		*advice = way->advice;
}
