/* Works out each symbol of a replayed prompt. */
#include "client/replay/symbols.h"

#include "base/table.h"

static size_t symbols_in(const struct alphabet *alphabet, int32_t tokens)
{
	return (size_t)MAX((tokens - alphabet->overhead_tokens) / alphabet->symbol_tokens + 0.5, 0);
}

static uint32_t *resize(struct buffer *symbols, size_t count)
{
	symbols->size = 0;
	buffer_reserve(symbols, count * sizeof(uint32_t));
	symbols->size = count * sizeof(uint32_t);
	return (uint32_t *)symbols->data;
}

static uint64_t hash_of(uint64_t a, uint64_t b)
{
	return table_mix(table_mix(a, b), a);
}

/* owner is a request's index, PARENT_PRIMER, or a lower number for an unshared prompt. */
static void fill_own_part(const struct alphabet *alphabet, int64_t owner, uint32_t *symbols,
			  size_t from, size_t until)
{
	uint64_t run = hash_of(1, (uint64_t)alphabet->seed << 1), own = hash_of(run, owner);
	uint32_t hashed = alphabet->size / 4, counted = alphabet->size - hashed;

	if (from < until)
		symbols[from] = hashed + (uint32_t)(((run >> 2) + (uint64_t)owner) % counted);
	for (size_t at = from + 1; at < until; at++)
		symbols[at] = (uint32_t)(hash_of(own, at) >> 32) % hashed;
}

void symbols_of_request(const struct alphabet *alphabet, const struct replay_workload *workload,
			size_t index, struct buffer *symbols)
{
	size_t until = MAX(symbols_in(alphabet, workload->requests[index].prompt_tokens), 1);
	uint32_t *all = resize(symbols, until);

	for (int64_t owner = (int64_t)index; until; owner = workload->requests[owner].parent) {
		if (owner == PARENT_PRIMER) {
			fill_own_part(alphabet, owner, all, 0, until);
			return;
		}

		int32_t shared_tokens = workload->requests[owner].shared_tokens;
		size_t from = shared_tokens ? MIN(symbols_in(alphabet, shared_tokens), until) : 0;

		fill_own_part(alphabet, owner, all, from, until);
		until = from;
	}
}

void symbols_of_primer(const struct alphabet *alphabet, int32_t tokens, struct buffer *symbols)
{
	size_t count = MAX(symbols_in(alphabet, tokens), 1);

	fill_own_part(alphabet, PARENT_PRIMER, resize(symbols, count), 0, count);
}

void symbols_unshared(const struct alphabet *alphabet, uint32_t number, size_t count,
		      struct buffer *symbols)
{
	fill_own_part(alphabet, PARENT_PRIMER - 1 - (int64_t)number, resize(symbols, count), 0,
		      count);
}
