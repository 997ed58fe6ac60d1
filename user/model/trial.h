/* One simulation of all the traffic, with a change or without, and the figures that it gives. */
#pragma once

#include "model/model.h"

#define MAX_GOALS 16
#define MAX_REPLICAS 4096

enum rank_of_figure { P50, P95, P99, FIGURE_RANKS };
extern const int figure_percentiles[FIGURE_RANKS];

/* An objective: that share of the requests is to be within the limit. */
struct goal {
	enum metric metric;
	double share, limit_us;
};

struct goals {
	size_t count;
	struct goal all[MAX_GOALS];
};

/* What to change. */
struct scenario {
	struct limits set;
	double load;	  /* times the rate of arrivals, or the clients of a closed loop */
	int32_t replicas; /* which take requests in turn; 0 keeps the recorded ones and their
			     routing */
	const struct goals *goals; /* to measure as well, or NULL */
};

#define UNCHANGED ((struct scenario){ .load = 1 })

/* Each is NAN if no request has that figure. */
union figures {
	struct {
		double us[METRICS][FIGURE_RANKS];
		double mean_ttft_us;
		double goal_us[MAX_GOALS];
	};
	double all[METRICS * FIGURE_RANKS + 1 + MAX_GOALS];
};

struct trial {
	union figures figures;
	struct step_totals totals;
};

union figures figures_observed(const struct model *model, const struct goals *goals);
/* Whether the figures meet every goal. */
bool figures_meet(const union figures *figures, const struct goals *goals);

/* Whether a scenario may set this limit. */
bool model_can_set(const struct model *model, enum limit limit);
/* The scheduler with the scenario's settings. */
struct scheduler scenario_scheduler(const struct model *model, const struct scenario *scenario);
/* The share of all prompt tokens that the scenario's KV cache would have, or NAN. */
double scenario_hit_share(const struct model *model, const struct scenario *scenario);
/*
 * Slowness is as for cost_varied(). A seed of 0 gives steps with no noise. Returns false if the
 * trial takes far more steps than the run.
 */
bool trial_run(const struct model *model, const struct scenario *scenario, double slowness,
	       unsigned short seed, struct trial *trial);
/* The load at which jobs arrive as fast as the scenario's server can start them, or NAN. */
double trial_capacity(const struct model *model, const struct scenario *scenario);
