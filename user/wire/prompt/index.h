/*
 * Compares each prompt with those before it, and tells only how much of it they had.
 *
 * A prompt is the token ids that an engine channel carries, or else the prompt's part of a
 * request's body: see text.h. It is hashed with a random key, in two ways:
 *
 * - blocks.h hashes its prefixes, as a prefix cache does. That finds the earlier prompt that began
 *   the same way for longest, and where the two part.
 * - passages.h hashes short passages on their own. That finds what the prompt repeats further on,
 *   which no prefix cache can use.
 *
 * The key and the hashes stay in memory. What comes out is a struct prompt_match, which holds only
 * lengths and the numbers of prompts. Prompts of different scopes are never compared, so not even a
 * length crosses the boundary that a cache salt draws.
 */
#pragma once

#include "capture/event.h"

/* A longer prompt is not compared. A token takes four bytes. */
#define MAX_PROMPT_BYTES (4 * MIB)

struct seen_prompt {
	struct bytes content; /* text, or token ids of 32 bits */
	bool is_tokens;
	/* From prompt_scope_add(), or 0: what else must be equal for a cache to reuse a prefix. */
	uint64_t scope, salt;
	bool skips_cache; /* the request asks the engine not to use its prefix cache */
	bool is_partial;  /* the engine's prompt has more than this text, such as an image */
};

struct prompt_index;

/* The key must be random, and secret. */
struct prompt_index *prompt_index_new(uint64_t key);
void prompt_index_free(struct prompt_index *index);
/* Compares a prompt, and then remembers it. */
struct prompt_match prompt_index_add(struct prompt_index *index, const struct seen_prompt *prompt);
/* Whether it has been given token ids. Bodies then have nothing to add. */
bool prompt_index_has_tokens(const struct prompt_index *index);

/* Adds a name, such as an adapter's, to a scope or a salt. An empty name adds nothing. */
uint64_t prompt_scope_add(uint64_t scope, const void *name, size_t size);
