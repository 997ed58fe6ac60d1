/* The three ways in binding.h to find a request's sequence. */
#include "engine/trtllm/binding.h"

static bool fits(const struct sequence *sequence, const struct wanted *wanted)
{
	return sequence && !sequence->is_bound && sequence->listed_in &&
	       sequence->prompt_tokens == wanted->prompt_tokens;
}

/* Whether the steps that have ended would have given this as the sequence's first response. */
static bool could_have_sent(const struct sequence *sequence, const struct worker *worker,
			    const struct wanted *wanted)
{
	if (!fits(sequence, wanted) || sequence->prompt_steps_in_flight ||
	    sequence->seen_ns < wanted->submitted_ns)
		return false;
	if (wanted->streams)
		return sequence->first_step >= worker->steps - 1;
	return !known(wanted->tokens) || sequence->token_steps == wanted->tokens;
}

struct search {
	size_t fitting, due;
	struct sequence *found;
};

static struct search search_last_steps(const struct worker *worker, const struct origin *origin,
				       const struct wanted *wanted)
{
	struct search search = {};

	for (size_t back = 0; back < ARRAY_SIZE(worker->reported) && worker->reported[back];
	     back++) {
		const struct batch_list *list = worker->reported[back];

		for (size_t i = 0; i < list->count; i++) {
			struct sequence *sequence = sequence_of(origin, list->members[i].id);

			search.fitting += fits(sequence, wanted);
			if (sequence != search.found && could_have_sent(sequence, worker, wanted)) {
				search.due++;
				search.found = sequence;
			}
		}
	}
	return search;
}

struct sequence *bind_sequence(struct worker *worker, const struct origin *origin,
			       const struct wanted *wanted, bool *is_unseen)
{
	struct sequence *sequence =
		wanted->engine_id > 0 ? sequence_of(origin, wanted->engine_id) : NULL;

	if (!fits(sequence, wanted) && known(worker->id_offset) && known(wanted->position)) {
		sequence = sequence_of(origin, wanted->position + worker->id_offset);
		if (sequence && sequence->seen_ns < wanted->submitted_ns)
			sequence = NULL;
	}
	if (!fits(sequence, wanted) && worker->scheduling != SCHEDULING_DEEP) {
		struct search search = search_last_steps(worker, origin, wanted);

		sequence = search.due == 1 ? search.found : NULL;
		*is_unseen = !search.fitting && !worker->has_bound &&
			     (known(wanted->tokens) || !worker->batches);
	}
	if (!fits(sequence, wanted))
		return NULL;
	sequence->is_bound = worker->has_bound = true;
	if (known(wanted->position))
		worker->id_offset = sequence->id - wanted->position;
	return sequence;
}
