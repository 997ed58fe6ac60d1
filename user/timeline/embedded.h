/* Requests for an engine that has no HTTP in front, as in Dynamo. They run from submitted on. */
#pragma once

#include "timeline/request.h"

/* For a job that has just been submitted. NULL unless it opens such a request. */
struct request *embedded_open(struct jobs *jobs, const struct event *submit);
/* Ends it if all its jobs have ended, or if their ends may have been lost. */
void embedded_check(struct request *request);
