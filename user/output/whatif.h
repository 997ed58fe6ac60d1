/* The output of ttft whatif: a prediction beside what was observed, as text or as JSON. */
#pragma once

#include "output/output.h"

struct whatif {
	const struct run *const *runs;
	size_t run_count;
	const struct objectives *objectives;
	struct goals goals; /* the same objectives, for the model */
	struct model model;
	struct baseline baseline;
	struct prediction prediction;
	bool has_searched; /* ttft chose the prediction's settings and load */
	/* If there are objectives: at the prediction's settings, and at those of the run. */
	struct headroom headroom, headroom_now;
};

/* The requests a second that a load stands for, or NAN for a closed loop. */
static inline double whatif_rate(const struct whatif *whatif, double load)
{
	const struct traffic *traffic = &whatif->model.traffic;

	return traffic->clients || !traffic->span_ns ? __builtin_nan("") :
						       load * (double)(traffic_count(traffic) - 1) *
							       NS_PER_S / (double)traffic->span_ns;
}

void table_whatif(const struct output *output, const struct whatif *whatif);
void json_whatif(const struct output *output, const struct whatif *whatif);
