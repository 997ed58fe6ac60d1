/*
 * Finds the longest prefix that a prompt shares with an earlier one.
 *
 * A prompt is cut into blocks of 24 words. The hash of all that precedes a block is the key of an
 * entry, which names the latest prompt that got that far. The entry also has a digest of the block
 * with which that prompt went on: one keyed byte for each word. So the last entry that is found
 * gives the earlier prompt, and its digest gives the very word at which the two part.
 *
 * A new entry replaces whatever was in its slot. Losing one costs little, since every block is
 * looked up, and not only those up to the first that is missing.
 */
#pragma once

#include "wire/prompt/hash.h"

#define BLOCK_SLOTS (1 << 18)
#define REMEMBERED_PARTINGS (1 << 14)

struct block {
	uint32_t tag, prompt;
	uint64_t digest[PIECE_WORDS / sizeof(uint64_t)]; /* see digest_byte() */
};

/* All zeros is empty. */
struct blocks {
	struct block slots[BLOCK_SLOTS];
	/* For each recent prompt, by its number: the block in which it left its parent. */
	struct block partings[REMEMBERED_PARTINGS];
};

struct shared_prefix {
	uint32_t parent; /* 0 if there was no earlier prompt in the scope */
	size_t bytes;
	size_t block_start; /* of the block in which they part */
};

struct shared_prefix blocks_add(struct blocks *blocks, const struct hashed_prompt *prompt);
/*
 * An entry keeps only the latest prompt's digest, and another prompt may share more of that block.
 * This makes `other` the parent if it does. Call it after blocks_add(). `other` may be 0.
 */
void blocks_compare_with(const struct blocks *blocks, const struct hashed_prompt *prompt,
			 uint32_t other, struct shared_prefix *prefix);
