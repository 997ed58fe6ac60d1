/* Logs each job's time in the engine, so that a job can be blamed for a delay after it has gone. */
#pragma once

#include "timeline/jobs.h"

/* For a job whose start has just been worked out. Returns its index in the log, or 0. */
int64_t job_interval_add(struct jobs *jobs, const struct job *job);
/* Brings the job's interval up to date, after an output or after its client has left. */
void job_interval_prolong(struct jobs *jobs, const struct job *job);
/* Logs a job that was aborted during its prefill. Such a job never reports when it started. */
void job_interval_abort(struct jobs *jobs, const struct job *job);
/*
 * The oldest job that has no token yet. If the engine is prefilling and takes jobs in order, this
 * is the job. NULL if there is none, or if there are several ranks or messages were lost.
 */
const struct job *job_interval_oldest_without_token(const struct jobs *jobs);
/* Describes the job as an interval between these times, and does not log it. */
struct interval job_interval_of(const struct job *job, int64_t from_ns, int64_t until_ns);
