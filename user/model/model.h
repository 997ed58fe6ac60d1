/*
 * A model of a server, made from a run of it and nothing else. It answers what another setting,
 * load or number of replicas would have done to the same requests.
 *
 * 1. recording.h keeps each job and step of the run.
 * 2. reconstruct.h works out what each step computed, and observe.h the limits that were in force.
 * 3. cost.h fits what a step costs, and drift.h finds how that changed over the run.
 * 4. simulate.h runs the jobs of traffic.h through a scheduler with those costs.
 * 5. predict.h first checks that this gives what was observed, and only then tries a change.
 * 6. search.h looks for the change to advise.
 *
 * model_fit() does the second and third of these.
 */
#pragma once

#include "engine/engine.h"
#include "model/traffic.h"

#define REASON_BYTES 400

struct model {
	const struct engine *engine; /* never NULL */
	bool has_limits;
	struct limits limits; /* given or observed */
	struct scheduler scheduler;
	struct cost_model cost; /* has no terms if it could not be fitted */
	struct drift drift;
	struct traffic traffic;
	bool is_partial, has_other_waits, speculates;
	/* Why the model cannot predict, as a sentence with no full stop; or "". */
	char refusal[REASON_BYTES];
};

/* Several recordings are taken as replicas of one server. The model borrows nothing from them. */
void model_fit(struct model *model, const struct recordings *recordings);
void model_free(struct model *model);

/* The limits of one of the runs, with those that were observed if model is not NULL. */
static inline const struct limits *model_limits(const struct model *model, const struct run *run)
{
	return model && model->has_limits && model->engine == engine_named(run->engine) ?
		       &model->limits :
		       &run->limits;
}

/* The engine's name for a limit, with its dashes, or NULL if it has no such limit. */
static inline const char *model_flag(const struct model *model, enum limit limit)
{
	return model->engine->limits[limit].flag;
}
