/* The table of prefixes. */
#include "wire/prompt/blocks.h"

/* The block that starts there. One that is cut short is padded with zeros. */
static const unsigned char *block_at(const struct hashed_prompt *prompt, size_t start,
				     unsigned char padded[PIECE_BYTES])
{
	if (prompt->size - start >= PIECE_BYTES)
		return prompt->bytes + start;
	memset(padded, 0, PIECE_BYTES);
	return memcpy(padded, prompt->bytes + start, prompt->size - start);
}

/*
 * One product gives the bytes of two words: the top byte of each half. Four such pairs are shifted
 * into each member of the digest.
 */
static inline void describe_block(struct block *block, const struct hashed_prompt *prompt,
				  size_t start, uint64_t hash)
{
	unsigned char padded[PIECE_BYTES];
	const unsigned char *at = block_at(prompt, start, padded);
	uint64_t factor = table_mix(hash, 0) | 1;

	block->tag = (uint32_t)(hash >> 32);
	block->prompt = prompt->number;
	for (size_t i = 0; i < ARRAY_SIZE(block->digest); i++) {
		uint64_t bytes = 0;

#pragma GCC unroll 4
		for (int pair = 0; pair < 4; pair++, at += sizeof(uint64_t))
			bytes |= (load_64(at) * factor & UINT64_C(0xff000000ff000000)) >> 8 * pair;
		block->digest[i] = bytes;
	}
}

static uint8_t digest_byte(const struct block *block, size_t word)
{
	return (uint8_t)(block->digest[word / 8] >> (word % 2 * 32 + 24 - word % 8 / 2 * 8));
}

static size_t common_bytes(const struct hashed_prompt *prompt, size_t start,
			   const struct block *own, const struct block *other)
{
	size_t words = 0;

	while (words < PIECE_WORDS && digest_byte(own, words) == digest_byte(other, words))
		words++;
	return MIN(start + words * WORD_BYTES, prompt->size);
}

/* Two blocks in a row share a line of the processor's cache, which halves the fetches from memory.
 */
static struct block *slot_of(struct blocks *blocks, const uint64_t *hashes, size_t i)
{
	return &blocks->slots[hashes[i - i % 2] % (BLOCK_SLOTS / 2) * 2 + i % 2];
}

struct shared_prefix blocks_add(struct blocks *blocks, const struct hashed_prompt *prompt)
{
	struct shared_prefix prefix = {};
	struct block found = {};
	uint64_t hash = prompt->seed, found_hash = hash, hashes[PIECES_AT_ONCE];

	for (size_t start = 0; start <= prompt->size;) {
		size_t count = MIN((prompt->size - start) / PIECE_BYTES + 1, PIECES_AT_ONCE);

		for (size_t i = 0, at = start; i < count; i++, at += PIECE_BYTES) {
			hashes[i] = hash;
			__builtin_prefetch(slot_of(blocks, hashes, i), 1);
			if (at + PIECE_BYTES <= prompt->size)
				hash = hash_piece(prompt->keys, hash, prompt->bytes + at);
		}
		for (size_t i = 0; i < count; i++, start += PIECE_BYTES) {
			struct block *slot = slot_of(blocks, hashes, i);

			if (slot->prompt && slot->tag == (uint32_t)(hashes[i] >> 32)) {
				found = *slot;
				found_hash = hashes[i];
				prefix.block_start = start;
			}
			describe_block(slot, prompt, start, hashes[i]);
		}
	}

	struct block *own = &blocks->partings[prompt->number % REMEMBERED_PARTINGS];

	describe_block(own, prompt, prefix.block_start, found_hash);
	prefix.parent = found.prompt;
	prefix.bytes = found.prompt ? common_bytes(prompt, prefix.block_start, own, &found) : 0;
	return prefix;
}

void blocks_compare_with(const struct blocks *blocks, const struct hashed_prompt *prompt,
			 uint32_t other, struct shared_prefix *prefix)
{
	const struct block *own = &blocks->partings[prompt->number % REMEMBERED_PARTINGS],
			   *theirs = &blocks->partings[other % REMEMBERED_PARTINGS];

	if (!other || theirs->prompt != other || theirs->tag != own->tag)
		return;

	size_t bytes = common_bytes(prompt, prefix->block_start, own, theirs);

	if (bytes > prefix->bytes) {
		prefix->parent = other;
		prefix->bytes = bytes;
	}
}
