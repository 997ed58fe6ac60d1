/*
 * Makes up the prompts of a replay, as symbols: numbers that stand for token ids or for words.
 *
 * No prompt is stored. A symbol is a hash of the seed, its position, and the request that first had
 * it, so a request gets its shared prefix by following its parents. The first symbol of a request's
 * own part is not a hash: it is counted off from a part of the alphabet that is kept for this. So
 * two prompts part exactly where they should, until that part of the alphabet has gone round.
 */
#pragma once

#include "client/replay/workload.h"

struct alphabet {
	int64_t seed;
	uint32_t size; /* symbols are below this, which is at least 4 */
	/* The server counts overhead_tokens + symbol_tokens * symbols in a prompt. */
	double overhead_tokens, symbol_tokens;
};

/* Each function replaces what symbols holds, which is an array of uint32_t and never empty. */
void symbols_of_request(const struct alphabet *alphabet, const struct replay_workload *workload,
			size_t index, struct buffer *symbols);
void symbols_of_primer(const struct alphabet *alphabet, int32_t tokens, struct buffer *symbols);
/* A prompt that shares nothing with the workload's, or with that of another number. */
void symbols_unshared(const struct alphabet *alphabet, uint32_t number, size_t count,
		      struct buffer *symbols);
