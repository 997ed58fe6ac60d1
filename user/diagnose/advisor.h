/*
 * Gives findings their advice from a model of the run.
 *
 * There is one search for the whole run, and so one change. It goes to the costliest finding that
 * the scheduler's limits bear on. The other such findings, and ttft explain, name the same change.
 */
#pragma once

#include "diagnose/findings.h"
#include "model/search.h"

/* The most captures that a report models together. */
#define ADVISED_SERVERS 16

struct advisor {
	struct recordings recordings;
	bool is_profiled; /* some record's run has stack samples */
	bool has_model;
	struct model model;
	bool is_trusted; /* the model passed its check */
	struct baseline baseline;
	bool has_searched;
	struct change_advice advice;
	enum cause changed_cause; /* of the finding that has the change, or CAUSE_NONE */
};

/* With more servers than that, there is no model. */
struct advisor *advisor_new(size_t most_servers);
void advisor_free(struct advisor *advisor);
/* Takes every record, whether or not it passed the filters. */
void advisor_add(struct advisor *advisor, const struct record *record, const struct run *run,
		 bool is_counted);
/* Fits and checks the model, unless some record came from a run that is no longer among these. */
void advisor_fit(struct advisor *advisor, const struct run *const *runs, size_t count);
void advisor_search(struct advisor *advisor);
/* Searches only if a finding can use the result. */
void advisor_advise(struct advisor *advisor, const struct findings *findings);

/* These two take NULL, and give NULL if there is none. */
static inline const struct model *advisor_model(const struct advisor *advisor)
{
	return advisor && advisor->has_model ? &advisor->model : NULL;
}

static inline const struct prediction *advisor_change(const struct advisor *advisor)
{
	return advisor && advisor->has_searched && advisor->advice.limit < LIMITS ?
		       &advisor->advice.prediction :
		       NULL;
}
