/* Builds the sentences about a cause or a finding from the table of causes. */
#include "diagnose/wording.h"

#include <inttypes.h>
#include <math.h>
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

void word_settings(char to[SENTENCE_BYTES], const struct model *model, const struct limits *set)
{
	const char *separator = "";

	for (enum limit limit = 0; limit < LIMITS; limit++) {
		if (!set->source[limit])
			continue;
		sentence_add(to, "%s%s to %" PRId64, separator, model_flag(model, limit),
			     set->value[limit]);
		if (model->limits.source[limit])
			sentence_add(to, " (now %s%" PRId64 ")",
				     model->limits.source[limit] == SOURCE_OBSERVED ? "about " : "",
				     model->limits.value[limit]);
		separator = ", and ";
	}
}

static void word_figure(char to[SENTENCE_BYTES], const struct advisor *advisor, enum metric metric,
			const char *name)
{
	double before_us = advisor->baseline.observed.us[metric][P99],
	       after_us = advisor_change(advisor)->figures.us[metric][P99];

	if (!isnan(before_us) && !isnan(after_us))
		sentence_add(to, "%s from %.0f to %.0f ms", name, before_us / 1000,
			     after_us / 1000);
}

static void word_change(char to[SENTENCE_BYTES], const struct advisor *advisor)
{
	const struct prediction *change = advisor_change(advisor);
	const char *more_cache = advisor->model.engine->settings[SETTING_KV_CACHE];

	sentence_add(to, "set ");
	word_settings(to, &advisor->model, &change->scenario.set);
	word_figure(to, advisor, METRIC_TTFT, ". By ttft's model of this run, that takes p99 TTFT");
	word_figure(to, advisor, METRIC_TPOT, ", p99 TPOT");
	word_figure(to, advisor, METRIC_MAX_ITL, ", and the p99 of the longest gap between tokens");
	if (*change->doubts[DOUBT_MORE_TOKENS] || *change->doubts[DOUBT_MORE_SEQUENCES])
		sentence_add(
			to,
			". The steps would be larger than any in this run, so the gain may be less");
	if (change->scenario.set.source[LIMIT_BLOCKS] && more_cache)
		sentence_add(to, ". The blocks must fit in the GPU's memory; to make room, %s",
			     more_cache);
	sentence_add(to, ".");
}

static void word_advice(char to[SENTENCE_BYTES], const struct blame *blame,
			const struct engine *engine, const struct advisor *advisor)
{
	const struct cause_row *row = &cause_table[blame->cause];
	bool has_model = row->is_modelled && advisor && advisor->has_searched;
	struct advice advice = row->advice;

	if (has_model && advisor_change(advisor)) {
		word_change(to, advisor);
		return;
	}
	if (row->profiled_advice && advisor && advisor->is_profiled)
		advice.text = row->profiled_advice;
	if (row->refine_advice)
		row->refine_advice(&advice, blame);
	if (!has_model && engine && engine->settings[advice.setting])
		sentence_add(to, "%s; or ", engine->settings[advice.setting]);
	sentence_add(to, "%s.", advice.text);
	if (has_model)
		sentence_add(
			to,
			" In ttft's model of this run, no change to the scheduler's limits clearly cuts p99 TTFT.");
}

void blame_describe(const struct blame *blame, const char *subject, const struct engine *engine,
		    const struct advisor *advisor, struct cause_text *text)
{
	const struct cause_row *row = &cause_table[blame->cause];

	*text = (struct cause_text){ row->id, row->title };
	sentence_add(text->evidence, "%s lost about %.0f ms ", subject,
		     (double)blame->ns / NS_PER_MS);
	if (row->word_evidence)
		row->word_evidence(text->evidence, blame);
	else
		sentence_add(text->evidence, "%s", row->evidence);
	sentence_add(text->evidence, ".");
	word_advice(text->advice, blame, engine, advisor);
}

/* The advice is for what cost the most in all, which need not be what the worst request met. */
static void word_costlier_kind(const struct finding *finding, const struct advisor *advisor,
			       struct cause_text *text)
{
	const struct finding_kind *kind = finding_costlier_kind(finding);
	struct cause_text other;

	if (!kind)
		return;
	blame_describe(&kind->worst, "", finding->engine, advisor, &other);
	sentence_add(text->evidence, " But more was lost in cases like request %s, which%s",
		     kind->worst_id, other.evidence);
	memcpy(text->advice, other.advice, sizeof(text->advice));
}

void finding_describe(const struct finding *finding, const struct advisor *advisor,
		      struct cause_text *text)
{
	int64_t occasions = finding_occasions(finding);
	char subject[64];

	snprintf(subject, sizeof(subject),
		 finding->requests > 1 ? "The worst case, request %s," : "Request %s",
		 finding->worst_id);
	blame_describe(&finding->worst, subject, finding->engine, advisor, text);
	word_costlier_kind(finding, advisor, text);
	if (cause_is_modelled(finding->cause) && advisor_change(advisor) &&
	    advisor->changed_cause != finding->cause)
		snprintf(text->advice, SENTENCE_BYTES, "the change under %s, above.",
			 cause_id(advisor->changed_cause));

	if (finding->cause == CAUSE_STREAMS_STALLED) {
		sentence_add(text->cost,
			     "This stalled %" PRId64
			     " stream%s, for about %.0f%% of all streams' time.",
			     finding->requests, plural(finding->requests), finding->share * 100);
		return;
	}
	sentence_add(text->cost, "This delayed %" PRId64 " request%s", finding->requests,
		     plural(finding->requests));
	if (finding->gave_up)
		sentence_add(text->cost, " (%" PRId64 " got no token)", finding->gave_up);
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

size_t findings_describe(const struct findings *findings, const struct advisor *advisor,
			 struct cause_text texts[CAUSES])
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(findings, ranked);

	for (size_t i = 0; i < count; i++)
		finding_describe(ranked[i], advisor, &texts[i]);
	return count;
}
