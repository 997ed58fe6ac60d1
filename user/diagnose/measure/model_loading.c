/* Measures the wait for a router to load a model, and words that and the loading of an adapter. */
#include "diagnose/measure/model_loading.h"

void measure_model_loading(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *blame = &blames[CAUSE_MODEL_LOADING];

	if (context->loading_ns <= 0)
		return;
	blame->ns += context->loading_ns;
	blame->occasion = context->loading_started_ns;
	blame_set_name(blame, context->loading_replaced_model ? LOADED_REPLACEMENT : LOADED_MODEL);
	blames[CAUSE_PREPROCESS].ns -= context->loading_ns;
}

void word_model_loading(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (!strcmp(blame->name, LOADED_REPLACEMENT))
		sentence_add(
			to,
			"while the router stopped another model's process, and started one for its model");
	else if (!strcmp(blame->name, LOADED_MODEL))
		sentence_add(to, "while the router started a process for its model");
	else
		sentence_add(to, "to steps in which the engine changed its LoRA adapters");
}

void advise_model_loading(struct advice *advice, const struct blame *blame)
{
	if (!strcmp(blame->name, LOADED_REPLACEMENT))
		*advice = (struct advice){ SETTING_MODELS, "give each model a server of its own" };
	else if (!strcmp(blame->name, LOADED_MODEL))
		*advice = (struct advice){ SETTING_PRELOAD,
					   "send each model a request before its users do" };
}
