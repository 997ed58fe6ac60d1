/* Works out the goodput of a run. */
#include "output/goodput.h"

#include <math.h>

struct goodput goodput_of(const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	size_t side = workload - totals->summary->workloads;
	int64_t good = totals->attainment->good[side], judged = totals->attainment->judged[side];

	return (struct goodput){ good, judged, judged ? (double)good / (double)judged : NAN,
				 judged ? (double)good / workload_span_s(workload) : NAN };
}
