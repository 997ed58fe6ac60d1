/* What all ways of matching share: whether two sightings can be the same request. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "analysis/matching.h"

/* A client that counts its own prompt leaves out the chat template, of up to this many tokens. */
#define TEMPLATE_TOKENS 64
/* A client's TTFT can be this far under the server's: some stop at an event that has no token. */
#define EARLY_US 2000
/* The time that requests take to reach the server may vary by this much. */
#define MOST_JITTER_US 250000

static inline void make_pair(struct sighting *client, struct sighting *server, enum match match)
{
	client->partner = server;
	server->partner = client;
	client->match = server->match = match;
}

static inline bool both_known(int64_t a, int64_t b)
{
	return known(a) && known(b);
}

static inline bool prompts_fit(const struct sighting *client, const struct sighting *server)
{
	return !both_known(client->prompt_tokens, server->prompt_tokens) ||
	       llabs(client->prompt_tokens - server->prompt_tokens) <= TEMPLATE_TOKENS;
}

/*
 * Whether the outcomes, token counts and TTFTs agree. Request ids are not compared, because a proxy
 * can replace them. A proxy seldom replaces a response id.
 */
static inline bool shapes_fit(const struct sighting *client, const struct sighting *server)
{
	if (client->response_id && server->response_id &&
	    strcmp(client->response_id, server->response_id) != 0)
		return false;
	if (!prompts_fit(client, server) ||
	    (client->outcome == OUTCOME_OK) != (server->outcome == OUTCOME_OK))
		return false;
	if (client->outcome != OUTCOME_OK)
		return true;
	if (both_known(client->output_tokens, server->output_tokens) &&
	    !client->has_estimated_output && !server->has_estimated_output &&
	    client->output_tokens != server->output_tokens)
		return false;
	return !both_known(client->ttft_us, server->ttft_us) ||
	       client->ttft_us + EARLY_US >= server->ttft_us;
}
