/* Labels and statistics of requests that ran on two servers. */
#include "output/handovers.h"

const char *leg_label(enum leg leg)
{
	static const char *const labels[LEGS] = {
		"prefill: queue", "  prefill",	    "  other", "decode: queue",
		"  hand-over",	  "  first decode", "  other", "together",
	};

	return labels[leg];
}

int64_t handover_pair_count(const struct handovers *handovers)
{
	struct buffer values = {};
	int64_t pairs = handovers_values(handovers, LEG_TOGETHER, &values);

	buffer_free(&values);
	return pairs;
}

struct distribution leg_distribution(const struct handovers *handovers, enum leg leg)
{
	struct buffer values = {};

	handovers_values(handovers, leg, &values);

	int64_t count = (int64_t)ITEM_COUNT(int64_t, &values);
	struct distribution distribution = { count, leg_is_estimate(leg) ? count : 0,
					     .max_us = percentile_of(&values, 100) };

	distribution_rank(&distribution, &values);
	buffer_free(&values);
	return distribution;
}
