/*
 * Finds one request in captures and writes its explanation, for 'ttft explain'.
 *
 * The captures are replayed up to three times, so that no records have to be kept in memory:
 * 1. to choose the request;
 * 2. if prefill and decode ran on different servers, to find the request's other half;
 * 3. to fill in the requests that delayed it, and to rank it among all requests.
 */
#pragma once

#include "session/options.h"

/*
 * Explains the slowest request in options->inputs that passes the filter and, unless id is NULL,
 * has that id. Returns 0 or a logged error.
 */
int explain_request(const struct options *options, const char *id);
