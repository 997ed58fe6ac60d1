/*
 * Measures how much of a prompt, after its shared prefix, earlier prompts had somewhere.
 *
 * A passage is the 24 words that start at an anchor. A place is an anchor if the hash of its next
 * few bytes is small, which is about one place in 40 words. So the same text has the same anchors
 * wherever it stands, even after a tag whose length changes. Each passage stands for the text up to
 * the next anchor.
 *
 * Not every repeat could have been a prefix: documents that are drawn from a pool recur too. So two
 * kinds of repeat are counted apart, which a client could turn into hits by reordering its prompt:
 *
 * - Steady passages. Either the prompt goes on as an earlier one did, in the same place, both
 * before and just after the point where they part; or the passage has been in nearly every recent
 * prompt.
 * - Of the others, those that were last seen in one and the same prompt.
 */
#pragma once

#include "wire/prompt/hash.h"

#define PASSAGE_SLOTS (1 << 18)

/* All zeros is empty. A new passage replaces whatever was in its slot. */
struct passages {
	struct passage {
		uint32_t prompt; /* the latest that had it */
		uint16_t tag;
		uint16_t place : 12; /* where that prompt had it, roughly */
		uint16_t streak : 4; /* 0 if only that prompt has had it */
	} slots[PASSAGE_SLOTS];
};

struct repeats {
	size_t all_bytes, steady_bytes, alike_bytes;
	uint32_t like; /* the earlier prompt that had most of them, or 0 */
};

/* The next passages of a prompt, whose slots are being fetched from memory. */
struct anchors {
	size_t count;
	struct anchor {
		size_t at, next;
		uint64_t hash;
	} all[PIECES_AT_ONCE];
};

/* Finds the first passages. Other work can be done before passages_add(), while their slots come.
 */
void passages_begin(const struct passages *passages, const struct hashed_prompt *prompt,
		    struct anchors *anchors);
struct repeats passages_add(struct passages *passages, const struct hashed_prompt *prompt,
			    struct anchors *anchors, size_t shared_bytes);
