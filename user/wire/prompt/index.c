/* Numbers the prompts, and joins what the two tables say of each. */
#include "wire/prompt/index.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "wire/prompt/blocks.h"
#include "wire/prompt/passages.h"

/* Numbers start again from 1 after this. 0 stands for no prompt. */
#define MAX_PROMPT_NUMBER UINT32_MAX
#define HUGE_PAGE_BYTES (2 * MIB)

struct prompt_index {
	struct hash_keys keys;
	uint32_t count;
	bool has_tokens;
	struct tables {
		struct blocks blocks;
		struct passages passages;
	} * tables; /* in `memory`, and NULL until the first prompt */
	char *memory;
};

struct prompt_index *prompt_index_new(uint64_t key)
{
	struct prompt_index *index = xzalloc(sizeof(*index));

	for (size_t i = 0; i < ARRAY_SIZE(index->keys.words); i++)
		index->keys.words[i] = table_mix(table_mix(key, i + 1), key >> 32) | 1;
	return index;
}

void prompt_index_free(struct prompt_index *index)
{
	free(index->memory);
	free(index);
}

bool prompt_index_has_tokens(const struct prompt_index *index)
{
	return index->has_tokens;
}

uint64_t prompt_scope_add(uint64_t scope, const void *name, size_t size)
{
	return size ? table_mix(scope + 1, table_hash(name, size)) | 1 : scope;
}

/* The tables are read at random, so with small pages most of the time would go to finding those. */
static void allocate_tables(struct prompt_index *index)
{
	index->memory = xzalloc(sizeof(*index->tables) + HUGE_PAGE_BYTES);
	index->tables = (void *)(index->memory + -(uintptr_t)index->memory % HUGE_PAGE_BYTES);
	madvise(index->tables, sizeof(*index->tables), MADV_HUGEPAGE);
}

struct prompt_match prompt_index_add(struct prompt_index *index, const struct seen_prompt *prompt)
{
	int64_t unit = prompt->is_tokens ? WORD_BYTES : 1;

	if (!index->tables)
		allocate_tables(index);
	index->count = index->count % MAX_PROMPT_NUMBER + 1;
	index->has_tokens |= prompt->is_tokens;

	const struct hashed_prompt hashed = {
		.keys = &index->keys,
		.bytes = (const unsigned char *)prompt->content.data,
		.size = prompt->content.size,
		.stride = (size_t)unit,
		.number = index->count,
		.seed = table_mix(table_mix(index->keys.words[0] + (uint64_t)unit, prompt->scope),
				  prompt->salt),
	};
	struct anchors anchors;

	passages_begin(&index->tables->passages, &hashed, &anchors);

	struct shared_prefix prefix = blocks_add(&index->tables->blocks, &hashed);
	struct repeats repeats =
		passages_add(&index->tables->passages, &hashed, &anchors, prefix.bytes);

	blocks_compare_with(&index->tables->blocks, &hashed, repeats.like, &prefix);

	size_t rest = hashed.size - prefix.bytes;

	return (struct prompt_match){
		.number = hashed.number,
		.length = (int64_t)hashed.size / unit,
		.parent = prefix.bytes ? prefix.parent : 0,
		.shared = (int64_t)prefix.bytes / unit,
		.repeated = (int64_t)MIN(repeats.all_bytes, rest) / unit,
		.steady = (int64_t)MIN(repeats.steady_bytes, rest) / unit,
		.like = repeats.like,
		.alike = (int64_t)MIN(repeats.alike_bytes, rest) / unit,
		.has_new_salt = prompt->salt && !prefix.parent,
		.skips_cache = prompt->skips_cache,
		.is_partial = prompt->is_partial,
	};
}
