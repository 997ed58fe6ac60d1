/* Builds the sentences about a cause or a finding from the table of causes. */
#include "diagnose/wording.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "diagnose/cause_table.h"

void sentence_add(char sentence[SENTENCE_BYTES], const char *format, ...)
{
	size_t used = strlen(sentence);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sentence + used, SENTENCE_BYTES - used, format, arguments);
	va_end(arguments);
}

void blame_describe(const struct blame *blame, const char *subject, const struct engine *engine,
		    struct cause_text *text)
{
	const struct cause_row *row = &cause_table[blame->cause];
	struct advice advice = row->advice;

	*text = (struct cause_text){ row->id, row->title };
	sentence_add(text->evidence, "%s lost about %.0f ms ", subject,
		     (double)blame->ns / NS_PER_MS);
	if (row->word_evidence)
		row->word_evidence(text->evidence, blame);
	else
		sentence_add(text->evidence, "%s", row->evidence);
	sentence_add(text->evidence, ".");

	if (row->refine_advice)
		row->refine_advice(&advice, blame);
	if (engine && engine->settings[advice.setting])
		sentence_add(text->advice, "%s; or ", engine->settings[advice.setting]);
	sentence_add(text->advice, "%s.", advice.text);
}

void finding_describe(const struct finding *finding, struct cause_text *text)
{
	int64_t occasions = finding_occasions(finding);
	char subject[64];

	snprintf(subject, sizeof(subject),
		 finding->requests > 1 ? "The worst case, request %s," : "Request %s",
		 finding->worst_id);
	blame_describe(&finding->worst, subject, finding->engine, text);

	sentence_add(text->cost, "This delayed %" PRId64 " request%s", finding->requests,
		     plural(finding->requests));
	if (known(occasions))
		sentence_add(text->cost, " on %s%" PRId64 " occasion%s",
			     occasions == MAX_OCCASIONS ? "at least " : "", occasions,
			     plural(occasions));
	sentence_add(text->cost, ", and made up about %.0f%% of the TTFT of ",
		     finding->share * 100);
	if (finding->slowest_percent < 100)
		sentence_add(text->cost, "the slowest %d%% of requests.", finding->slowest_percent);
	else
		sentence_add(text->cost, "all requests.");
}

size_t findings_describe(const struct findings *findings, struct cause_text texts[CAUSES])
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(findings, ranked);

	for (size_t i = 0; i < count; i++)
		finding_describe(ranked[i], &texts[i]);
	return count;
}
