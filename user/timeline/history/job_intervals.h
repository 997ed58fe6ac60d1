/* Keeps a hold for each job's time in the engine, so that it can be named after it has gone. */
#pragma once

#include "timeline/jobs.h"

/* For a job that has just been settled. */
void job_interval_begin(struct jobs *jobs, struct job *job);
/* After each of its outputs. */
void job_interval_prolong(struct jobs *jobs, const struct job *job);
/* For one that has been aborted with no output, and so never said whether it had started. */
void job_interval_abort(struct jobs *jobs, const struct job *job);
/* The job that an engine which takes them in order is prefilling, if it is prefilling any. */
const struct job *job_interval_oldest_silent(const struct jobs *jobs);
/* A hold for it, from and until those times. */
struct interval job_interval_of(const struct job *job, int64_t from_ns, int64_t until_ns);
