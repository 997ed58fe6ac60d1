/*
 * Predicts the figures of a scenario, and says how far to trust them.
 *
 * A busy queue turns a small change in the cost of a step into a large change in the wait. So a
 * prediction is the median of several trials, which differ in the noise of each step and by a few
 * percent in the cost of all. Their range shows how sure it is.
 */
#pragma once

#include "model/trial.h"

enum doubt {
	DOUBT_MORE_TOKENS,
	DOUBT_MORE_SEQUENCES,
	DOUBT_RARE_SIZES,
	DOUBT_UNKNOWN_BUDGET,
	DOUBT_UNKNOWN_CAP,
	DOUBT_OVERLOADED,
	DOUBT_SENSITIVE,
	DOUBT_BASELINE,
	DOUBT_STALL,
	DOUBT_DRIFT,
	DOUBT_CLOSED_LOOP,
	DOUBT_CACHE_HITS,
	DOUBT_CONTEXT,
	DOUBT_SPECULATION,
	DOUBT_OTHER_WAITS,
	DOUBT_PART_OF_RUN,
	DOUBTS
};

struct prediction {
	struct scenario scenario;
	bool has_figures;
	union figures figures, low, high;
	struct step_totals totals; /* summed over the trials */
	double capacity;	   /* as trial_capacity() gives it; predict() alone sets this */
	/* Each of these is a sentence with no full stop, or "". */
	char refusal[REASON_BYTES]; /* why the figures cannot be trusted, if there are any */
	char doubts[DOUBTS][REASON_BYTES];
};

/* The model at the settings that were in force, beside what was observed. */
struct baseline {
	union figures observed;
	struct prediction modelled; /* has a refusal if the model cannot be used */
};

/* goals may be NULL. */
void baseline_check(struct baseline *baseline, const struct model *model,
		    const struct goals *goals);
/* Refuses if the baseline does. */
void predict(struct prediction *prediction, const struct model *model,
	     const struct baseline *baseline, const struct scenario *scenario);

/* doubts.c: fills in a prediction's doubts. */
void doubts_find(struct prediction *prediction, const struct model *model,
		 const struct baseline *baseline);
