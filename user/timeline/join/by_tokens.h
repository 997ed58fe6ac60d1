/*
 * Finds a request's group by the tokens that its reply showed. A group fits if it had a token
 * before the reply did, and, for a reply that ended normally, if the counts of tokens agree. If
 * several fit, the order in which the requests were read and answered can still decide.
 */
#pragma once

#include "timeline/request.h"

/* Whether the reply shows that the engine made a token for the request. */
bool request_had_token(const struct request *request);

/*
 * For a request that had a token. Returns how many unclaimed groups fit it, and sets *found if just
 * one does. If named is not NULL, only groups with its key count. If closing is not NULL, it lists
 * the requests that have ended, and their order may choose among several groups.
 */
int groups_fitting_tokens(const struct request *request, const struct jobs *jobs,
			  const struct group *named, const struct request *closing,
			  struct group **found);
