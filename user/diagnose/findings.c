/* Sums up the causes of all requests, and ranks them. */
#include "diagnose/findings.h"

#include <stdio.h>

#include "engine/engine.h"

/* The two thresholds that findings.h explains. */
#define LEAST_SHARE 0.15
#define LEAST_ONE_IN 10

static void add_occasion(struct buffer *occasions, int64_t occasion)
{
	size_t count = ITEM_COUNT(int64_t, occasions);

	if (!occasion || count == MAX_OCCASIONS)
		return;
	while (count--)
		if (((int64_t *)occasions->data)[count] == occasion)
			return;
	buffer_append(occasions, &occasion, sizeof(occasion));
}

void findings_add(struct findings *findings, const struct record *record)
{
	const struct blame *blame = record->blame;
	struct finding *finding = &findings->by_cause[record_cause(record)];

	findings->requests += record->side == SIDE_SERVER && known(record->number[F_TTFT]);
	if (!blame)
		return;
	finding->cause = blame->cause;
	finding->requests++;
	finding->total_us += blame->ns / NS_PER_US;
	add_occasion(&finding->occasions, blame->occasion);
	if (blame->ns <= finding->worst.ns)
		return;
	finding->worst = *blame;
	finding->engine = engine_named(record->text[F_ENGINE]);
	snprintf(finding->worst_id, sizeof(finding->worst_id), "%s", record->text[F_ID]);
}

void findings_weigh(struct findings *findings, int slowest_percent, const double cost_us[CAUSES],
		    double ttft_us)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES && ttft_us > 0; cause++) {
		struct finding *finding = &findings->by_cause[cause];

		if (cost_us[cause] / ttft_us < finding->share)
			continue;
		finding->share = cost_us[cause] / ttft_us;
		finding->slowest_percent = slowest_percent;
	}
}

size_t findings_rank(const struct findings *findings, const struct finding *ranked[CAUSES])
{
	size_t count = 0;

	for (const struct finding *finding = findings->by_cause;
	     finding < findings->by_cause + CAUSES; finding++) {
		if (finding->share < LEAST_SHARE &&
		    finding->requests * LEAST_ONE_IN <= findings->requests)
			continue;

		size_t at = count++;

		for (; at && cause_outranks(finding->cause, finding->total_us,
					    ranked[at - 1]->cause, ranked[at - 1]->total_us);
		     at--)
			ranked[at] = ranked[at - 1];
		ranked[at] = finding;
	}
	return count;
}

void findings_free(struct findings *findings)
{
	for (enum cause cause = 0; cause < CAUSES; cause++)
		buffer_free(&findings->by_cause[cause].occasions);
}
