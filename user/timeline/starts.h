/* When a prompt's work began, on an engine that tells only of the steps that stream a token. */
#pragma once

#include "timeline/jobs.h"

/* For a job that has its first token. Sets its start_needs_gpu unless the engine was free.
 */
int64_t start_among_hidden_steps(const struct jobs *jobs, struct job *job, int64_t scheduled_ns);
