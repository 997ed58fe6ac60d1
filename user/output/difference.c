/* Finds the conditions that make two runs hard to compare. */
#include "output/difference.h"

#include <math.h>
#include <string.h>

#include "gpu/usage.h"

/* Two runs still count as alike if their loads differ by less than these. */
#define LENGTH_RATIO 1.15
#define LOAD_RATIO 1.3
#define SATURATED_RATIO 2 /* for concurrency alone, as a full server's rate cannot rise */
#define SHARE_SPREAD 0.1
#define FAILURE_SPREAD 0.02
/* A limit that was observed, and not given, can be off by this ratio. */
#define OBSERVED_RATIO 1.05

static bool is_far(double a, double b, double ratio)
{
	return a > b * ratio || b > a * ratio;
}

/*
 * A closed-loop client fixes the concurrency, and an open-loop client fixes the rate. The other
 * figure depends on the server's speed, so the loads differ only if both figures do.
 */
static bool loads_differ(const struct workload *a, const struct workload *b)
{
	double before = workload_mean_in_flight(a), after = workload_mean_in_flight(b);

	return is_far(before, after, SATURATED_RATIO) ||
	       (is_far(before, after, LOAD_RATIO) &&
		is_far(workload_arrivals_per_s(a), workload_arrivals_per_s(b), LOAD_RATIO));
}

static bool matters(enum condition_kind kind, const struct workload *a, const struct workload *b)
{
	if (kind == CONDITION_PROMPTS)
		return is_far(extent_mean(&a->prompts), extent_mean(&b->prompts), LENGTH_RATIO);
	if (kind == CONDITION_OUTPUTS)
		return is_far(extent_mean(&a->outputs), extent_mean(&b->outputs), LENGTH_RATIO);
	if (kind == CONDITION_CACHE)
		return fabs(workload_cache_hit_share(a) - workload_cache_hit_share(b)) >
		       SHARE_SPREAD;
	return (kind != CONDITION_ARRIVALS && kind != CONDITION_CONCURRENCY) || loads_differ(a, b);
}

static bool bench_options_differ(enum condition_kind kind, const struct run *const runs[2])
{
	return (kind == CONDITION_CONCURRENCY &&
		runs[0]->load.concurrency != runs[1]->load.concurrency) ||
	       (kind == CONDITION_ARRIVALS &&
		runs[0]->load.mean_gap_ns != runs[1]->load.mean_gap_ns);
}

static double tokenless_share(const struct summary *summary)
{
	return (double)summary->waiters / (double)summary->requests;
}

const char *mismatch_text(char to[MISMATCH_BYTES], const struct difference *difference,
			  int mismatch)
{
	const struct workload *a = summary_workload(difference->summaries[0]),
			      *b = summary_workload(difference->summaries[1]);
	double shares[2] = { tokenless_share(difference->summaries[0]),
			     tokenless_share(difference->summaries[1]) };
	char before[CONDITION_BYTES], after[CONDITION_BYTES];

	if (mismatch == MISMATCH_FAILURES) {
		snprintf(
			to, MISMATCH_BYTES,
			"requests with no token (not in the percentiles): %.0f%% before, and %.0f%% after",
			shares[0] * 100, shares[1] * 100);
		return fabs(shares[0] - shares[1]) > FAILURE_SPREAD ? to : NULL;
	}
	if (mismatch == MISMATCH_GPU_TRACING)
		return !difference->runs[0]->gpu->devices != !difference->runs[1]->gpu->devices ?
			       "--gpu: only one run used it; in the other, prefill includes sampling the first token" :
			       NULL;
	if (!condition_text(before, mismatch, difference->runs[0], a) ||
	    !condition_text(after, mismatch, difference->runs[1], b) || !strcmp(before, after) ||
	    !(matters(mismatch, a, b) || bench_options_differ(mismatch, difference->runs)))
		return NULL;
	snprintf(to, MISMATCH_BYTES, "%s: %s before, and %s after", condition_names[mismatch],
		 before, after);
	return to;
}

/*
 * A run that never reached a limit does not show it. So a limit that only one run has is listed
 * only if that run's options gave it, or if it is a threshold, which is absent by default.
 */
static bool setting_differs(const struct changed_setting *setting, enum limit limit)
{
	bool is_observed =
		setting->sources[0] == SOURCE_OBSERVED || setting->sources[1] == SOURCE_OBSERVED;

	if (!setting->sources[0] || !setting->sources[1])
		return setting->values[0] != setting->values[1] &&
		       (!is_observed || limit == LIMIT_THRESHOLD);
	return is_far((double)setting->values[0], (double)setting->values[1],
		      is_observed ? OBSERVED_RATIO : 1);
}

size_t settings_changed(const struct difference *difference, struct changed_setting changed[LIMITS])
{
	const struct engine *engine = engine_named(difference->runs[0]->engine);
	size_t count = 0;

	if (!engine || engine != engine_named(difference->runs[1]->engine))
		return 0;
	for (enum limit limit = 0; limit < LIMITS; limit++) {
		changed[count].name = limit_name(&engine->limits[limit]);
		for (size_t i = 0; i < 2; i++) {
			const struct limits *limits =
				model_limits(difference->models[i], difference->runs[i]);

			changed[count].values[i] = limit_value(limits, limit);
			changed[count].sources[i] = limits->source[limit];
		}
		count += changed[count].name && setting_differs(&changed[count], limit);
	}
	return count;
}
