/* What ttft explain writes. */
#pragma once

#include "output/output.h"
#include "diagnose/explanation.h"

struct explanation {
	const struct record *record;
	const struct story *story;
	const struct run *run;
	int64_t slower, others;		   /* of the requests that passed the filters */
	const struct explanation *partner; /* its half on another server, or NULL */
};

/* False if it has no partner. The prefill server's half comes first. */
static inline bool explanation_halves(const struct explanation *explanation,
				      const struct explanation *halves[2], int64_t legs_us[LEGS])
{
	bool is_decode = explanation->record->role == JOB_DECODE;

	if (!explanation->partner)
		return false;
	halves[is_decode] = explanation;
	halves[!is_decode] = explanation->partner;
	for (enum leg leg = 0; leg < LEGS; leg++)
		legs_us[leg] = UNKNOWN;
	legs_fill(legs_us, halves[0]->record);
	legs_fill(legs_us, halves[1]->record);
	return true;
}

void table_explanation(const struct output *output, const struct explanation *explanation);
void json_explanation(const struct output *output, const struct explanation *explanation);
