/* The findings of a run in words: what happened, the evidence, and what to try. */
#pragma once

#include "output/output.h"

#define MAX_FINDINGS 16
#define SENTENCE_BYTES 400

/* Its texts hold nothing that a client chose. */
struct told_finding {
	const char *id, *title, *advice;
	char cost[SENTENCE_BYTES], evidence[SENTENCE_BYTES];
};

/* The costliest first. Returns how many. */
size_t findings_tell(const struct totals *totals, struct told_finding told[MAX_FINDINGS]);
