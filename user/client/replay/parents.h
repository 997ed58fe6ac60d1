/*
 * Chooses whose prefix each captured request shares.
 *
 * A capture that compared its prompts names the parent, and the prefix is then shared even if it
 * missed the cache. An older one says only how many of a prompt's tokens were cached. So does a new
 * one, if the tokens came from a reply or from before the trace. Any earlier prompt that is long
 * enough gives the same count, so the choice is a guess that matters only once the cache evicts. A
 * parent must have had its first token no later than its child. Of the recent requests, these are
 * preferred, in this order:
 * 1. one whose whole prompt is about the cached length: the turn before, in a conversation;
 * 2. one that had the same number cached: another user of the same system prompt;
 * 3. one that had its first token before the child arrived.
 * Among equals the latest wins, since it is the most likely to be cached still. If no recent
 * request will do, the parent is the longest so far, or else the primer.
 */
#pragma once

#include "client/replay/workload.h"

/* What the capture showed of one request's use of the cache. */
struct cache_use {
	int64_t first_token_ns; /* on the clock of arrival_ns */
	int32_t cached_tokens;
	int32_t shared_tokens;	 /* with the parent, cached or not */
	uint64_t prompt, parent; /* ids that are unique among all the captures, or 0 */
	bool has_next_turn;	 /* false at first */
};

/* uses has an item for each of the workload's requests. */
void parents_choose(struct replay_workload *workload, struct cache_use *uses);
