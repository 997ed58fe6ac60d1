/*
 * The keyed hash that both tables of prompts use. It has to cost well under a nanosecond a token,
 * and its results never leave memory, so it is a sum of keyed products and not a cryptographic
 * hash.
 */
#pragma once

#include "base/table.h"

#define WORD_BYTES 4 /* a token id, or about a token's worth of text */
#define PIECE_WORDS 24
#define PIECE_BYTES ((size_t)PIECE_WORDS * WORD_BYTES)
/* This many pieces are hashed before any is looked up, so that their memory is fetched together. */
#define PIECES_AT_ONCE 32

struct hash_keys {
	uint64_t words[PIECE_BYTES / sizeof(uint64_t)];
};

struct hashed_prompt {
	const struct hash_keys *keys;
	const unsigned char *bytes;
	size_t size;
	size_t stride; /* the bytes by which a change can shift what follows it */
	uint32_t number;
	uint64_t seed; /* stands for its scope */
};

static inline uint64_t load_64(const unsigned char *at)
{
	uint64_t word;

	memcpy(&word, at, sizeof(word));
	return word;
}

/* Of the PIECE_BYTES that start there. */
static inline uint64_t hash_piece(const struct hash_keys *keys, uint64_t seed,
				  const unsigned char *at)
{
	uint64_t sum = 0;

#pragma GCC unroll 6
	for (size_t i = 0; i < ARRAY_SIZE(keys->words); i += 2) {
		__uint128_t product = (__uint128_t)(load_64(at + 8 * i) ^ keys->words[i]) *
				      (load_64(at + 8 * i + 8) ^ keys->words[i + 1]);

		sum += (uint64_t)product ^ (uint64_t)(product >> 64);
	}
	return table_mix(seed, sum);
}
