/* Finds a request's group by the tokens that its reply showed. */
#pragma once

#include "timeline/request.h"

/* Whether its reply shows that the engine made a token for it. */
bool request_had_token(const struct request *request);

/*
 * For such a request. Returns how many unclaimed groups fit it, and sets *found if that is one.
 * named, unless it is NULL, is a group with the key that the request's must have. closing, unless
 * it is NULL, lists the requests that have ended, and lets their order choose among several.
 */
int groups_fitting_tokens(const struct request *request, const struct jobs *jobs,
			  const struct group *named, const struct request *closing,
			  struct group **found);
