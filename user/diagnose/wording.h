/* Puts a cause or a finding into words: what happened, the evidence, and what to try. */
#pragma once

#include "diagnose/findings.h"

#define SENTENCE_BYTES 400

/* No text here holds anything that a client chose, so all of it is safe to print. */
struct cause_text {
	const char *id, *title;
	char cost[SENTENCE_BYTES]; /* to the whole run, or "" for a single request */
	char evidence[SENTENCE_BYTES], advice[SENTENCE_BYTES];
};

/* Words the cause of one request. The evidence starts with `subject`. `engine` may be NULL. */
void blame_describe(const struct blame *blame, const char *subject, const struct engine *engine,
		    struct cause_text *text);
/* Words a finding, with the evidence of its worst request. */
void finding_describe(const struct finding *finding, struct cause_text *text);
/* Words every finding that is worth reporting, the costliest first. Returns how many. */
size_t findings_describe(const struct findings *findings, struct cause_text texts[CAUSES]);
