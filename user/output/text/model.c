/* The section on the engine: its limits, and what a step costs. */
#include <math.h>
#include <string.h>

#include "output/text/cells.h"
#include "output/text/sections.h"

#define INDENT 2

static void put_limits(FILE *file, const struct model *model)
{
	char text[SENTENCE_BYTES] = "", cell[CELL_BYTES];

	for (enum limit limit = 0; limit < LIMITS; limit++) {
		const struct limit_option *option = &model->engine->limits[limit];
		int64_t value = model->limits.value[limit];

		if (!model->limits.source[limit] || !option->flag)
			continue;
		sentence_add(text, "%s%s=%s", *text ? ", " : "", limit_name(option),
			     option->off_flag ?
				     (value ? "on" : "off") :
				     limit_cell(cell, value, model->limits.source[limit]));
	}
	if (*text)
		put_words(file, fprintf(file, "Limits: "), INDENT, text);
}

void table_model(const struct output *output, const struct model *model)
{
	char text[SENTENCE_BYTES] = "";

	if (!model || !model->cost.term_count)
		return;
	fputc('\n', output->file);
	put_limits(output->file, model);
	sentence_add(text, "~%.1f ms at least", cost_floor_ns(&model->cost) / NS_PER_MS);
	if (!isnan(model->cost.prompt_tokens_per_s))
		sentence_add(text, ", plus prompts at ~%.0f tokens a second",
			     model->cost.prompt_tokens_per_s);
	sentence_add(text, ". This fits %.0f steps of up to %d tokens to within %.0f%%.",
		     model->cost.steps, model->cost.most_tokens, ceil(model->cost.error * 100));
	put_words(output->file, fprintf(output->file, "A step costs "), INDENT, text);
}
