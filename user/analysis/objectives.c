/* Parses --slo, and judges requests and runs against the objectives. */
#include "analysis/objectives.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/statistics.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

static int64_t parse_percentile_ppm(const char *text)
{
	char *rest;

	if (!strcmp(text, "max"))
		return WHOLE_PPM;
	if (*text != 'p' || strspn(text + 1, "0123456789.") != strlen(text + 1))
		return 0;

	double percent = strtod(text + 1, &rest);

	return *rest || percent > 100 ? 0 : (int64_t)(percent * WHOLE_PPM / 100 + 0.5);
}

int objectives_add(struct objectives *objectives, const char *text)
{
	struct objective *objective = &objectives->all[objectives->count];
	char packed[128], name[sizeof(packed) + 3];
	size_t size = 0;
	int64_t limit_ns;

	if (objectives->count == MAX_OBJECTIVES)
		return log_error(-EINVAL, "too many objectives; give at most %d", MAX_OBJECTIVES);
	for (const char *at = text; *at && size < sizeof(packed) - 1; at++)
		if (*at != ' ')
			packed[size++] = *at;
	packed[size] = '\0';

	char *limit = packed, *key = strsep(&limit, "=<"), *percentile = key;

	text_copy(objective->name, sizeof(objective->name), key, strlen(key));
	strsep(&percentile, ".");
	if (!limit || !percentile ||
	    !(objective->percentile_ppm = parse_percentile_ppm(percentile)) ||
	    !parse_duration(limit + (*limit == '='), NS_PER_MS, &limit_ns))
		return log_error(
			-EINVAL,
			"--slo cannot be '%s'; write it like ttft.p99=500ms, and repeat --slo for more",
			text);
	snprintf(name, sizeof(name), "%s%s", key, ends_with(key, "_ms") ? "" : "_ms");
	objective->field = field_named(name);
	objective->limit_us = limit_ns / NS_PER_US;
	if (objective->field >= REQUEST_FIELDS)
		return log_error(
			-EINVAL,
			"--slo: a request has no time called '%s'; use one such as ttft, tpot, total or queue",
			key);
	objectives->count++;
	return 0;
}

/* The record's value. If it got no token but had already waited past the limit, that wait. */
static int64_t least_value_us(const struct objective *objective, const struct record *record)
{
	enum field field = objective->field;
	bool awaits_token = field == F_TTFT || field == F_SERVER_TTFT || field == F_FIRST_ANSWER ||
			    field == F_PLANNED_TTFT || field == F_TOTAL;

	if (known(record->number[field]))
		return record->number[field];
	return awaits_token && record->number[F_WAITED] > objective->limit_us ?
		       record->number[F_WAITED] :
		       UNKNOWN;
}

enum judgement objectives_judge(const struct objectives *objectives, const struct record *record)
{
	bool is_timed = false;

	for (const struct objective *objective = objectives->all;
	     objective < objectives->all + objectives->count; objective++) {
		if (least_value_us(objective, record) > objective->limit_us)
			return JUDGED_BAD;
		is_timed |= known(record->number[objective->field]);
	}
	if (record->outcome == OUTCOME_OK)
		return is_timed ? JUDGED_GOOD : JUDGED_NOT;
	return record->outcome == OUTCOME_UNFINISHED || record->outcome == OUTCOME_LOST ?
		       JUDGED_NOT :
		       JUDGED_BAD;
}

void attainment_add(struct attainment *attainment, const struct record *record)
{
	const struct objectives *objectives = attainment->objectives;
	enum judgement judgement = objectives_judge(objectives, record);

	attainment->judged[record->side] += judgement != JUDGED_NOT;
	attainment->good[record->side] += judgement == JUDGED_GOOD;
	for (size_t i = 0; i < objectives->count; i++) {
		const struct objective *objective = &objectives->all[i];
		struct standing *standing = &attainment->standings[i][record_class_of(record)];
		int64_t value_us = least_value_us(objective, record);

		if (!known(value_us))
			continue;
		standing->over += value_us > objective->limit_us;
		standing->without_token += !known(record->number[objective->field]);
		reservoir_add(&standing->values, &value_us, sizeof(value_us), ++standing->count,
			      MAX_SAMPLES, attainment->random);
	}
}

/* The position of the objective's percentile among `count` values, from 1, by nearest rank. */
static int64_t rank_of(int64_t count, const struct objective *objective)
{
	return (count * objective->percentile_ppm + WHOLE_PPM - 1) / WHOLE_PPM;
}

void attainment_finish(struct attainment *attainment)
{
	for (size_t i = 0; i < attainment->objectives->count; i++) {
		for (struct standing *standing = attainment->standings[i];
		     standing < attainment->standings[i] + CLASSES; standing++) {
			int64_t kept = (int64_t)ITEM_COUNT(int64_t, &standing->values);

			sort_values(&standing->values);
			standing->observed_us =
				kept ? ((int64_t *)standing->values
						.data)[rank_of(kept,
							       &attainment->objectives->all[i]) -
						       1] :
				       UNKNOWN;
		}
	}
}

void attainment_free(struct attainment *attainment)
{
	for (size_t i = 0; i < MAX_OBJECTIVES; i++)
		for (enum record_class kind = 0; kind < CLASSES; kind++)
			buffer_free(&attainment->standings[i][kind].values);
}

bool standing_meets(const struct standing *standing, const struct objective *objective)
{
	return standing->count - standing->over >= rank_of(standing->count, objective);
}

enum judgement attainment_of(const struct attainment *attainment, size_t objective)
{
	enum judgement judgement = JUDGED_NOT;

	for (const struct standing *standing = attainment->standings[objective];
	     standing < attainment->standings[objective] + CLASSES; standing++)
		if (standing->count)
			judgement = MAX(
				judgement,
				standing_meets(standing, &attainment->objectives->all[objective]) ?
					JUDGED_GOOD :
					JUDGED_BAD);
	return judgement;
}
