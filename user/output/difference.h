/* What ttft diff writes. */
#pragma once

#include "analysis/changes.h"
#include "output/output.h"

struct difference {
	struct changes changes;
	const struct run *runs[2];
	const struct summary *summaries[2];
};

void table_difference(const struct output *output, const struct difference *difference);
void json_difference(const struct output *output, const struct difference *difference);
