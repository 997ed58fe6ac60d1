/* What ttft compare writes, beside the records that the other formats already can. */
#pragma once

#include "analysis/gap.h"
#include "output/output.h"

struct compared {
	const struct gap *gap;
	struct totals servers;
	const char *client;   /* the program that made its file, or NULL for a traced one */
	const char *caveat;   /* how that program's TTFT differs from ttft's, or NULL */
	bool is_quick_client; /* it is known to have read each token at once */
};

void table_pair(struct output *output, const struct record *record);
void table_comparison(const struct output *output, const struct compared *comparison);
void json_comparison(const struct output *output, const struct compared *comparison);
