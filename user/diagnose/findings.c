/* Sums up the causes of all requests, and ranks them. */
#include "diagnose/findings.h"

#include <stdio.h>

#include "engine/engine.h"

/* The thresholds that findings.h explains. */
#define LEAST_SHARE 0.15
#define LEAST_ONE_IN 10
#define LEAST_STALLED_SHARE 0.25
#define LEAST_STALLED_US 1000000

static bool has_occasion(const struct buffer *occasions, int64_t occasion)
{
	for (size_t count = ITEM_COUNT(int64_t, occasions); count--;)
		if (((const int64_t *)occasions->data)[count] == occasion)
			return true;
	return false;
}

static void add_occasion(struct buffer *occasions, int64_t occasion)
{
	if (occasion && ITEM_COUNT(int64_t, occasions) < MAX_OCCASIONS &&
	    !has_occasion(occasions, occasion))
		buffer_append(occasions, &occasion, sizeof(occasion));
}

static struct finding_kind *find_kind(const struct finding *finding, int kind)
{
	FOR_EACH_ITEM (struct finding_kind, each, &finding->kinds)
		if (each->worst.kind == kind)
			return each;
	return NULL;
}

static void add_to_kind(struct finding *finding, const struct blame *blame, const char *id)
{
	if (!find_kind(finding, blame->kind))
		buffer_append(&finding->kinds, &(struct finding_kind){ .worst.kind = blame->kind },
			      sizeof(struct finding_kind));

	struct finding_kind *kind = find_kind(finding, blame->kind);

	kind->total_us += blame->ns / NS_PER_US;
	if (blame->ns <= kind->worst.ns)
		return;
	kind->worst = *blame;
	snprintf(kind->worst_id, sizeof(kind->worst_id), "%s", id);
}

const struct finding_kind *finding_costlier_kind(const struct finding *finding)
{
	const struct finding_kind *of_worst = find_kind(finding, finding->worst.kind),
				  *most = of_worst;

	FOR_EACH_ITEM (const struct finding_kind, each, &finding->kinds)
		most = most && each->total_us > most->total_us ? each : most;
	return most == of_worst ? NULL : most;
}

static void add_blame(struct findings *findings, const struct record *record,
		      const struct blame *blame)
{
	struct finding *finding = &findings->by_cause[blame->cause];

	finding->cause = blame->cause;
	finding->requests++;
	finding->gave_up += !known(record->number[F_TTFT]);
	finding->warm_ups += blame->may_be_warm_up;
	finding->total_us += blame->ns / NS_PER_US;
	add_occasion(&finding->occasions, blame->occasion);
	if (blame->kind)
		add_to_kind(finding, blame, record->text[F_ID]);
	if (blame->ns <= finding->worst.ns)
		return;
	finding->worst = *blame;
	finding->engine = engine_named(record->text[F_ENGINE]);
	snprintf(finding->worst_id, sizeof(finding->worst_id), "%s", record->text[F_ID]);
}

void findings_add(struct findings *findings, const struct record *record)
{
	const int64_t *number = record->number;
	struct finding *streams = &findings->by_cause[CAUSE_STREAMS_STALLED];

	if (record->side != SIDE_SERVER)
		return;
	findings->requests += known(number[F_TTFT]) || record->blame;
	if (record->blame)
		add_blame(findings, record, record->blame);
	if (!known(number[F_STALLED]) || !known(number[F_TPOT]) || number[F_OUTPUT_TOKENS] < 1)
		return;
	if (record->stream_blame)
		add_blame(findings, record, record->stream_blame);
	findings->streaming_us += (double)number[F_TPOT] * (double)(number[F_OUTPUT_TOKENS] - 1);
	streams->share = MIN((double)streams->total_us / MAX(findings->streaming_us, 1), 1);
	streams->slowest_percent = 100;
}

void findings_weigh(struct findings *findings, int slowest_percent, const double cost_us[CAUSES],
		    double ttft_us)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < RECORD_CAUSES && ttft_us > 0; cause++) {
		struct finding *finding = &findings->by_cause[cause];

		if (cost_us[cause] / ttft_us < finding->share)
			continue;
		finding->share = cost_us[cause] / ttft_us;
		finding->slowest_percent = slowest_percent;
	}
}

/* Slow steps can begin with a request by chance. If they outlast it, they are called a stall. */
static bool is_refuted(const struct findings *findings, const struct finding *finding)
{
	if (finding->cause != CAUSE_COSTLY_REQUEST)
		return false;
	FOR_EACH_ITEM (const int64_t, occasion, &finding->occasions)
		if (!has_occasion(&findings->by_cause[CAUSE_ENGINE_STALL].occasions, *occasion))
			return false;
	return true;
}

static bool stalled_streams_are_news(const struct finding *streams,
				     const struct finding *const *others, size_t count)
{
	enum cause reason = streams->worst.reason;

	for (size_t i = 0; i < count; i++)
		if (others[i]->cause == reason ||
		    (cause_is_modelled(others[i]->cause) && cause_is_modelled(reason)))
			return false;
	return streams->share >= LEAST_STALLED_SHARE && streams->total_us >= LEAST_STALLED_US;
}

size_t findings_rank(const struct findings *findings, const struct finding *ranked[CAUSES])
{
	size_t count = 0;

	for (const struct finding *finding = findings->by_cause;
	     finding < findings->by_cause + RECORD_CAUSES; finding++) {
		if (((finding->share < LEAST_SHARE || finding->warm_ups == finding->requests) &&
		     finding->requests * LEAST_ONE_IN <= findings->requests) ||
		    is_refuted(findings, finding))
			continue;

		size_t at = count++;

		for (; at && cause_outranks(finding->cause, finding->total_us,
					    ranked[at - 1]->cause, ranked[at - 1]->total_us);
		     at--)
			ranked[at] = ranked[at - 1];
		ranked[at] = finding;
	}
	if (stalled_streams_are_news(&findings->by_cause[CAUSE_STREAMS_STALLED], ranked, count))
		ranked[count++] = &findings->by_cause[CAUSE_STREAMS_STALLED];
	return count;
}

void findings_free(struct findings *findings)
{
	for (enum cause cause = 0; cause < CAUSES; cause++) {
		buffer_free(&findings->by_cause[cause].occasions);
		buffer_free(&findings->by_cause[cause].kinds);
	}
}
