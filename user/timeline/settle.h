/* Works out from a job's marks when it started, once the steps up to its first token are known. */
#pragma once

#include "timeline/jobs.h"

/* Settles the jobs whose first token is old enough. */
void starts_resolve_older(struct jobs *jobs, int64_t now_ns);
/* Settles that job at once, and each whose first token came no later. */
void starts_resolve_through(struct jobs *jobs, const struct job *job);
/* For a settled job. Its start may rest on a scheduling mode that the engine has yet to show. */
bool job_start_is_estimate(const struct jobs *jobs, const struct job *job);
