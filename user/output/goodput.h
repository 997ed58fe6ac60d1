/* Goodput: the requests that succeeded and met every limit of --slo. */
#pragma once

#include "output/output.h"

struct goodput {
	int64_t good, judged;
	double share, per_s;
};

/* totals must have an attainment. With no request judged, share and per_s are NAN. */
struct goodput goodput_of(const struct totals *totals);
