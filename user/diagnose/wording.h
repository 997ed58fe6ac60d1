/* Puts a cause or a finding into words: what happened, the evidence, and what to try. */
#pragma once

#include "diagnose/advisor.h"

#define SENTENCE_BYTES 1000

/* No text here holds anything that a client chose, so all of it is safe to print. */
struct cause_text {
	const char *id, *title;
	char cost[SENTENCE_BYTES]; /* to the whole run, or "" for a single request */
	char evidence[SENTENCE_BYTES], advice[SENTENCE_BYTES];
};

/* Appends as much as fits. */
PRINTF_LIKE(2) void sentence_add(char sentence[SENTENCE_BYTES], const char *format, ...);

/*
 * Words the cause of one request. The evidence starts with `subject`. `engine` may be NULL, and so
 * may `advisor`, here and below.
 */
void blame_describe(const struct blame *blame, const char *subject, const struct engine *engine,
		    const struct advisor *advisor, struct cause_text *text);
/* Words a finding, with the evidence of its worst request. */
void finding_describe(const struct finding *finding, const struct advisor *advisor,
		      struct cause_text *text);
/* Words every finding that is worth reporting, the costliest first. Returns how many. */
size_t findings_describe(const struct findings *findings, const struct advisor *advisor,
			 struct cause_text texts[CAUSES]);
/* Appends the scenario's settings as "--name to 16 (now 4), and ...". */
void word_settings(char to[SENTENCE_BYTES], const struct model *model, const struct limits *set);
/* Says why a record's tokens were not cached, whatever its cause. Adds nothing if that is unknown.
 */
void word_cache_miss(char to[SENTENCE_BYTES], const struct record *record);
