/* Measures the wait for a router to load a model, and words that and the loading of an adapter. */
#include "diagnose/measure/model_loading.h"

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
