/*
 * Decides whether the scheduler's choice of a batch can stand for the batch's listing.
 *
 * The first KV cache manager takes two probed calls for each member of each batch. The scheduler
 * shows its whole choice in one call. But the worker may change that choice before it runs it, as
 * batch waiting does when it holds prompts back. So both are followed at first. Once they have
 * agreed on enough batches that mix prompts with decodes, the dearer probes are taken off. One
 * disagreement before that keeps them on for good.
 */
#pragma once

#include "base/base.h"

enum choice_verdict { CHOICE_UNCHECKED, CHOICE_IS_BATCH, CHOICE_DIFFERS };

struct choice {
	enum choice_verdict verdict;
	int agreements;

	/* The last choice. */
	int64_t listing;       /* the number of the listing that should repeat it, or 0 */
	uint64_t unlisted_sum; /* of its ids, less the ids in that listing */
	bool is_mixed;
};

/* Checks the last choice, and takes the next. The first prompts of its ids are in prefill. */
void choice_take(struct choice *choice, int64_t next_listing, const int64_t *ids, size_t count,
		 size_t prompts);
void choice_note_member(struct choice *choice, int64_t listing, int64_t id);
