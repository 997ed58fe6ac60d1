/*
 * Searches the model for better settings.
 *
 * The search changes one limit at a time, and goes on from the best change until none helps. It
 * raises only a limit that was binding, and by no more than the fit can speak for. Of values that
 * do about equally well it takes the nearest, since every increase has a price.
 */
#pragma once

#include "model/predict.h"

#define MAX_CURVE_POINTS 12

/* p99 TTFT at several values of a setting, or at several loads. */
struct curve {
	size_t count;
	struct {
		double value, p99_us;
	} points[MAX_CURVE_POINTS];
};

/* A change that clearly cuts p99 TTFT. */
struct change_advice {
	enum limit limit; /* the one whose change helps most, or LIMITS if there is no advice */
	struct prediction prediction;
};

/* The baseline must have no refusal. */
void search_change(struct change_advice *advice, const struct model *model,
		   const struct baseline *baseline);

/* The most load that a scenario can take within its goals. */
struct headroom {
	double load;	 /* 0 if no load meets them */
	bool is_at_most; /* the search went no higher */
};

#define LEAST_LOAD 0.02
#define MOST_LOAD 64.0

/* The scenario must have goals. Its load is ignored. */
struct headroom search_load(const struct model *model, const struct baseline *baseline,
			    const struct scenario *scenario);
/* Changes the scenario's settings to those that meet its goals at the highest load. */
void search_settings(const struct model *model, struct scenario *scenario);

/* The limit that kept tokens out for longest, or LIMITS if none did. */
enum limit most_binding(const struct prediction *prediction);
/* These vary the scenario's value of a limit, and its load. */
void curve_of_limit(struct curve *curve, const struct model *model, const struct scenario *scenario,
		    enum limit limit);
void curve_of_load(struct curve *curve, const struct model *model, const struct scenario *scenario);

/* The value of a limit in a scenario, or UNKNOWN. */
static inline int64_t scenario_value(const struct model *model, const struct scenario *scenario,
				     enum limit limit)
{
	return limit_value(scenario->set.source[limit] ? &scenario->set : &model->limits, limit);
}
