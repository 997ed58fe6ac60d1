/* The findings of a run in words: what happened, the evidence, and what to try. */
#pragma once

#include "output/output.h"

#define MAX_FINDINGS 16
#define SENTENCE_BYTES 400

/* Its texts hold nothing that a client chose. */
struct told_finding {
	const char *id, *title;
	char cost[SENTENCE_BYTES], evidence[SENTENCE_BYTES], advice[SENTENCE_BYTES];
};

/* All but the cost, for one request. engine may be NULL. */
void blame_tell(const struct blame *blame, const char *subject, const struct engine *engine,
		struct told_finding *told);

/* The costliest first. Returns how many. */
size_t findings_tell(const struct totals *totals, struct told_finding told[MAX_FINDINGS]);
/* Writes the title, the evidence and the advice, wrapped to the table's width. */
void table_finding(const struct output *output, const char *label, const struct told_finding *told);
void table_findings(const struct output *output, const struct totals *totals);
/* Leaves its object open. */
void json_put_blame(FILE *file, const struct blame *blame, const struct told_finding *told);
void json_put_findings(FILE *file, const struct totals *totals);
