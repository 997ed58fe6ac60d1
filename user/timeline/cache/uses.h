/*
 * Tells the cache's history when jobs and requests start and end.
 *
 * A prompt from an engine channel belongs to its job. One from a body belongs to its request, and
 * starts as soon as the request is known to have had a token: at its job's first output if the two
 * are joined by then, or else when that token is written, or else at the request's end.
 */
#pragma once

#include "capture/event.h"

struct job;
struct jobs;
struct request;

/* Call this for each output of a job that has a token, once the job has taken it. */
void cache_use_output(struct jobs *jobs, const struct job *job, int64_t tokens);
void cache_use_end_job(struct jobs *jobs, const struct job *job);
/* The request's first token has been written. */
void cache_use_start_request(struct jobs *jobs, const struct request *request);
/* Its reply has ended. Only the first call counts. */
void cache_use_end_request(struct jobs *jobs, const struct request *request);
