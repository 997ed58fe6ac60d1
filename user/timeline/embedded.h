/*
 * Records for an engine that a program embeds, with no HTTP in front, as in Dynamo. A request is
 * made up for each group of jobs, and its times count from their submission.
 */
#pragma once

#include "timeline/request.h"

/* Takes an EVENT_SUBMIT, after jobs_take(). Returns a new request if the job needs one, or NULL. */
struct request *embedded_open(struct jobs *jobs, const struct event *submit);
/* Ends the request if all its jobs have ended, or if their ends may have been lost. */
void embedded_check(struct request *request);
