/* What ttft explain writes. */
#pragma once

#include "output/output.h"
#include "timeline/causes/story.h"

struct explanation {
	const struct record *record;
	const struct story *story;
	const struct run *run;
	int64_t slower, others; /* of the requests that passed the filters */
};

void table_explanation(const struct output *output, const struct explanation *explanation);
void json_explanation(const struct output *output, const struct explanation *explanation);
