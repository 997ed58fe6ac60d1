/*
 * Infers the steps of a sync engine that reports none, from its outputs.
 *
 * Such an engine gives out the tokens of a step one after another. So a token starts a new step if
 * its job already has a token in the last step, or if its prompt was computed after that step. A
 * step that gives no token is not seen, and counts as part of the next. These steps are all on rank
 * 0, and no output shows them.
 */
#pragma once

#include "timeline/jobs.h"

/*
 * Call this before the job takes the output. job is NULL if it was submitted before the trace.
 * Returns whether the output began a step.
 */
bool inferred_steps_take(struct steps *steps, const struct job *job, const struct event *output);
