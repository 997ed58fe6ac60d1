/* Keeps a recording of the run, and asks the model for a change. */
#include "diagnose/advisor.h"

#include <stdlib.h>

/* Far fewer than ttft whatif takes, so that advice adds little to a report's time and memory. */
#define ADVISED_JOBS 8192

struct advisor *advisor_new(size_t most_servers)
{
	struct advisor *advisor = xzalloc(sizeof(*advisor));

	advisor->recordings = (struct recordings){ most_servers, ADVISED_JOBS };
	return advisor;
}

void advisor_free(struct advisor *advisor)
{
	if (!advisor)
		return;
	recordings_free(&advisor->recordings);
	model_free(&advisor->model);
	free(advisor);
}

void advisor_add(struct advisor *advisor, const struct record *record, const struct run *run,
		 bool is_counted)
{
	advisor->is_profiled |= run->is_profiled;
	recordings_add(&advisor->recordings, record, run, is_counted);
}

static bool is_among(const struct recording *recording, const struct run *const *runs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (runs[i] == recording->run && runs[i]->id == recording->run_id)
			return true;
	return false;
}

void advisor_fit(struct advisor *advisor, const struct run *const *runs, size_t count)
{
	FOR_EACH_ITEM (const struct recording, recording, &advisor->recordings.all)
		if (!is_among(recording, runs, count))
			return;
	model_fit(&advisor->model, &advisor->recordings);
	advisor->has_model = true;
	baseline_check(&advisor->baseline, &advisor->model, NULL);
	advisor->is_trusted = !*advisor->baseline.modelled.refusal;
}

void advisor_search(struct advisor *advisor)
{
	advisor->has_searched = advisor->is_trusted;
	if (advisor->has_searched)
		search_change(&advisor->advice, &advisor->model, &advisor->baseline);
}

void advisor_advise(struct advisor *advisor, const struct findings *findings)
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(findings, ranked), at = 0;

	while (at < count && !cause_is_modelled(ranked[at]->cause))
		at++;
	if (at == count)
		return;
	advisor_search(advisor);
	advisor->changed_cause = advisor_change(advisor) ? ranked[at]->cause : CAUSE_NONE;
}
