/* Compares each choice of the scheduler with the listing that follows it. */
#include "engine/trtllm/choice.h"

#define AGREEMENTS_NEEDED 4

void choice_take(struct choice *choice, int64_t next_listing, const int64_t *ids, size_t count,
		 size_t prompts)
{
	if (choice->verdict != CHOICE_UNCHECKED)
		return;
	if (choice->unlisted_sum)
		choice->verdict = CHOICE_DIFFERS;
	else if (choice->is_mixed && ++choice->agreements == AGREEMENTS_NEEDED)
		choice->verdict = CHOICE_IS_BATCH;
	choice->listing = next_listing;
	choice->is_mixed = prompts && prompts < count;
	/* A dummy request has no positive id, and is left out of listings too. */
	for (size_t i = 0; i < count; i++)
		choice->unlisted_sum += (uint64_t)MAX(ids[i], 0);
}

void choice_note_member(struct choice *choice, int64_t listing, int64_t id)
{
	if (listing == choice->listing)
		choice->unlisted_sum -= (uint64_t)id;
}
