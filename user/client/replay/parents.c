/* Ranks the earlier requests that could have left a request's prefix in the cache. */
#include "client/replay/parents.h"

#include <stdlib.h>

#define RECENT_REQUESTS 1024
#define NAMED_REQUESTS 65521 /* a prime, so that the captures' ids spread over the slots */
/*
 * A turn finds a little less than the turn before it sent, since caches hold whole blocks and a
 * chat template ends each prompt with a few tokens of its own.
 */
#define CLOSE_TOKENS 24
#define NEAR_TOKENS 64

/* From the worst parent to the best. */
enum rank {
	RANK_IMPOSSIBLE,
	RANK_STILL_WAITING,
	RANK_COMPUTED,
	RANK_SAME_PREFIX,
	RANK_NEAR_TURN,
	RANK_CLOSE_TURN,
};

static enum rank rank_of(const struct replayed_request *requests, const struct cache_use *uses,
			 size_t parent, size_t child)
{
	int32_t spare_tokens = requests[parent].prompt_tokens - uses[child].cached_tokens;

	if (spare_tokens < 0 || uses[parent].first_token_ns > uses[child].first_token_ns)
		return RANK_IMPOSSIBLE;
	if (spare_tokens < NEAR_TOKENS && !uses[parent].has_next_turn)
		return spare_tokens < CLOSE_TOKENS ? RANK_CLOSE_TURN : RANK_NEAR_TURN;
	if (uses[parent].cached_tokens == uses[child].cached_tokens)
		return RANK_SAME_PREFIX;
	return uses[parent].first_token_ns <= requests[child].arrival_ns ? RANK_COMPUTED :
									   RANK_STILL_WAITING;
}

static int32_t choose_parent(const struct replayed_request *requests, struct cache_use *uses,
			     size_t child, size_t longest)
{
	int32_t best = PARENT_PRIMER;
	enum rank best_rank = RANK_IMPOSSIBLE;

	for (size_t back = 1; back <= MIN(child, RECENT_REQUESTS); back++) {
		enum rank rank = rank_of(requests, uses, child - back, child);

		if (rank > best_rank) {
			best = (int32_t)(child - back);
			best_rank = rank;
		}
	}
	if (best_rank >= RANK_NEAR_TURN)
		uses[best].has_next_turn = true;
	if (!best_rank && longest < child && rank_of(requests, uses, longest, child))
		return (int32_t)longest;
	return best;
}

void parents_choose(struct replay_workload *workload, struct cache_use *uses)
{
	const struct replayed_request *requests = workload->requests;
	uint32_t *by_prompt = xzalloc(NAMED_REQUESTS * sizeof(*by_prompt));

	for (size_t i = 0, longest = 0; i < workload->count; i++) {
		uint32_t named = by_prompt[uses[i].parent % NAMED_REQUESTS];

		by_prompt[uses[i].prompt % NAMED_REQUESTS] = (uint32_t)i;
		if (uses[i].shared_tokens && named < i && uses[named].prompt == uses[i].parent &&
		    requests[named].prompt_tokens >= uses[i].shared_tokens)
			replay_share(workload, i, (int32_t)named, uses[i].shared_tokens);
		else if (uses[i].cached_tokens)
			replay_share(workload, i, choose_parent(requests, uses, i, longest),
				     uses[i].cached_tokens);
		if (requests[i].prompt_tokens >= requests[longest].prompt_tokens)
			longest = i;
	}
	free(by_prompt);
}
