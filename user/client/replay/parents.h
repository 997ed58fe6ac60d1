/*
 * Chooses whose prefix each captured request shares.
 *
 * A capture says how many of a prompt's tokens were cached, but not which request left them there.
 * Any earlier prompt that is long enough gives the same count, so the choice is a guess that
 * matters only once the cache evicts. A parent must have had its first token no later than its
 * child. Of the recent requests, these are preferred, in this order:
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
	bool has_next_turn; /* false at first */
};

/* uses has an item for each of the workload's requests. */
void parents_choose(struct replay_workload *workload, struct cache_use *uses);
