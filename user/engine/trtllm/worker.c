/*
 * In each turn of its loop a worker lists a batch's members for the KV cache, launches the batch,
 * and then answers every active request in a round of calls. With overlap, that round follows the
 * end of the batch before. A turn with nothing to launch has only the round.
 */
#include "engine/trtllm/worker.h"

#include <inttypes.h>
#include <stdio.h>

#define NAME_BYTES 48
#define DEFAULT_DECODE_STEP_NS (20 * NS_PER_MS)
/* By how much one step of decode can differ from the last. */
#define STEP_SPREAD_NS (3 * NS_PER_MS)
/* This many show a worker to have no overlap, whatever its options say. */
#define SYNC_PROOF_ANSWERS 3

static const char *name_of(char to[NAME_BYTES], const struct origin *origin, int64_t id)
{
	snprintf(to, NAME_BYTES, "\n%d engine %" PRId64, origin->pid, id);
	return to;
}

struct worker *worker_of(const struct origin *origin)
{
	char name[NAME_BYTES];

	return lru_map_find(origin->remembered, name_of(name, origin, UNKNOWN),
			    sizeof(struct worker));
}

struct sequence *sequence_of(const struct origin *origin, int64_t id)
{
	char name[NAME_BYTES];

	return lru_map_find(origin->remembered, name_of(name, origin, id), sizeof(struct sequence));
}

void sequence_forget(const struct origin *origin, int64_t id)
{
	char name[NAME_BYTES];

	lru_map_remove(origin->remembered, name_of(name, origin, id));
}

struct sequence *sequence_find_or_add(const struct origin *origin, int64_t id)
{
	struct sequence *sequence = id > 0 ? sequence_of(origin, id) : NULL;
	char name[NAME_BYTES];

	if (sequence || id <= 0)
		return sequence;
	sequence = lru_map_add(origin->remembered, name_of(name, origin, id), sizeof(*sequence));
	*sequence = (struct sequence){ id, UNKNOWN, origin->time_ns, UNKNOWN, UNKNOWN, UNKNOWN };
	return sequence;
}

static size_t most_flying(const struct worker *worker)
{
	return worker->scheduling == SCHEDULING_SYNC ? 1 : ARRAY_SIZE(worker->flying);
}

static void credit(struct sequence *sequence, const struct worker *worker,
		   const struct batch_list *list, bool in_prompt, int64_t stamp_ns)
{
	if (!known(sequence->started_ns))
		sequence->started_ns = list->started_ns;
	if (in_prompt && sequence->decodes) {
		sequence->pauses += !sequence->is_paused;
		sequence->is_paused = true;
		return;
	}
	/* Whether a chunk is the last shows only later, so each is taken to be. */
	if (in_prompt) {
		sequence->first_step = worker->steps;
		sequence->sampled_ns = stamp_ns;
		sequence->token_steps = 0;
	}
	sequence->decodes = !in_prompt;
	sequence->is_paused = false;
	sequence->last_step = worker->steps;
	sequence->token_steps++;
}

/* list is NULL for a step that was not seen to begin. */
static void report(struct worker *worker, const struct origin *origin,
		   const struct batch_list *list, int64_t stamp_ns)
{
	int64_t count = list ? (int64_t)list->count : UNKNOWN;
	bool is_new = stamp_ns != worker->stamps_ns[worker->steps % KEPT_STAMPS];

	worker->steps += is_new;
	worker->stamps_ns[worker->steps % KEPT_STAMPS] = stamp_ns;
	for (int64_t i = 0; i < count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence)
			credit(sequence, worker, list, list->members[i].in_prompt, stamp_ns);
	}
	if (is_new && worker->scheduling != SCHEDULING_DEEP && !worker->is_misread)
		origin_send(origin,
			    (struct event){ EVENT_STEP,
					    .step = { 0, stamp_ns, 0, (int64_t)worker->flying_count,
						      UNKNOWN, UNKNOWN,
						      list ? list->opened_ns : UNKNOWN, count } });
}

/* With overlap, a worker learns a step late that a request has stopped. */
static bool runs_for_nobody(const struct batch_list *list, const struct origin *origin)
{
	for (size_t i = 0; i < list->count; i++)
		if (sequence_of(origin, list->members[i].id))
			return false;
	return true;
}

/* A round also waits for the next batch's launch, and a prompt's can outlast a step of decode. */
static int64_t start_after(const struct worker *worker, const struct batch_list *last,
			   const struct batch_list *next, int64_t round_ns)
{
	int64_t likely_ns = MAX(last->started_ns + worker->decode_step_ns, next->opened_ns + 1);

	return !last->prompts && next->prompts && round_ns - likely_ns > STEP_SPREAD_NS ?
		       likely_ns :
		       round_ns;
}

/* Ends the oldest step in flight. */
static void land(struct worker *worker, const struct origin *origin, int64_t stamp_ns)
{
	struct batch_list *list = worker->flying[0];

	worker->flying[0] = worker->flying[1];
	worker->flying[1] = NULL;
	worker->flying_count--;
	for (size_t i = 0; i < list->count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence && list->members[i].in_prompt && sequence->prompt_steps_due)
			sequence->prompt_steps_due--;
	}
	if (list->is_over)
		return;
	if (worker->flying[0])
		worker->flying[0]->started_ns =
			start_after(worker, list, worker->flying[0], stamp_ns);
	/* This round may yet turn out to be the next step's. */
	if (runs_for_nobody(list, origin))
		return;
	if (!list->prompts && !(worker->flying[0] && worker->flying[0]->prompts))
		worker->decode_step_ns = stamp_ns - list->started_ns;
	report(worker, origin, list, stamp_ns);
	worker->reported[1] = worker->reported[0];
	worker->reported[0] = list;
}

static bool has_same_members(const struct batch_list *list, const struct batch_list *last)
{
	for (size_t i = 0; i < list->count && list->count == last->count; i++)
		if (list->members[i].id != last->members[i].id)
			return false;
	return list->count == last->count;
}

/*
 * Some models list each batch more than once, which shows when that happens with a round overdue.
 * The first two chunks of a lone prompt look the same, and are parted at the next round.
 */
static bool merge(struct worker *worker, const struct origin *origin, const struct batch_list *list,
		  struct batch_list *last)
{
	const struct batch_list *oldest = worker->flying[0];

	if (last->opened_ns < MAX(worker->round_ns, worker->grew_ns) ||
	    !has_same_members(list, last) || list->prompts < last->prompts)
		return false;
	if ((worker->growths && last->prompts < last->count) ||
	    (worker->flying_count == most_flying(worker) && (oldest->prompts || last->prompts) &&
	     !runs_for_nobody(oldest, origin)))
		worker->repeats = MAX(worker->repeats, last->repeats + 1);
	if (last->repeats >= worker->repeats && !last->is_fresh)
		return false;
	if (last->repeats++ == worker->repeats)
		last->reopened_ns = list->opened_ns;
	return true;
}

static void enlist(struct worker *worker, const struct origin *origin, struct batch_list *list)
{
	struct batch_list *before = worker->flying_count ? worker->flying[0] : NULL;

	if (before && list->opened_ns - before->started_ns > worker->decode_step_ns)
		before->is_over =
			(list->is_fresh && !before->prompts) || runs_for_nobody(before, origin);
	worker->flying[worker->flying_count++] = list;
	for (size_t i = 0; i < list->count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence)
			sequence->prompt_steps_due += list->members[i].in_prompt;
	}
}

void worker_close_listing(struct worker *worker, const struct origin *origin)
{
	struct batch_list *list = worker->listing;
	struct batch_list *last =
		worker->flying_count ? worker->flying[worker->flying_count - 1] : NULL;

	worker->listing = NULL;
	if (!list || !list->count || (last && merge(worker, origin, list, last)))
		return;
	if (worker->flying_count == most_flying(worker)) {
		struct batch_list *oldest = worker->flying[0];

		oldest->is_over = runs_for_nobody(oldest, origin);
		/* A prompt's step always has its round, so this is a draft model's batch. */
		if (oldest->prompts && !oldest->is_over)
			return;
		/* With a stream interval, a round in which nobody is due has no calls. */
		land(worker, origin, list->opened_ns - 1);
	}
	enlist(worker, origin, list);
}

void worker_open_listing(struct worker *worker, const struct origin *origin)
{
	struct batch_list *list = worker->lists;

	worker_close_listing(worker, origin);
	while (list == worker->flying[0] || list == worker->flying[1] ||
	       list == worker->reported[0] || list == worker->reported[1])
		list++;
	list->number = ++worker->batches;
	list->opened_ns = list->started_ns = origin->time_ns;
	list->reopened_ns = UNKNOWN;
	list->count = list->prompts = list->repeats = 0;
	list->is_fresh = true;
	list->is_over = false;
	worker->listing = list;
}

void worker_take_round(struct worker *worker, const struct origin *origin)
{
	worker_close_listing(worker, origin);

	int64_t now_ns = origin->time_ns, before_ns = worker->round_ns;
	struct batch_list *last =
		worker->flying_count ? worker->flying[worker->flying_count - 1] : NULL;

	worker->rounds++;
	worker->round_ns = now_ns;
	/* A step that ran for nobody has a round only in some releases. */
	if (worker->flying_count == 2 && last->is_fresh && known(last->reopened_ns) &&
	    runs_for_nobody(worker->flying[0], origin)) {
		worker->flying[0]->is_over = true;
		land(worker, origin, now_ns);
	}

	bool was_fresh = worker->landed_fresh;

	worker->landed_fresh = false;
	if (last && (worker->flying_count == most_flying(worker) || last->opened_ns < before_ns)) {
		land(worker, origin, now_ns);
	} else if (last && last->is_fresh && !known(last->reopened_ns)) {
		land(worker, origin, now_ns);
		worker->landed_fresh = true;
	} else if (last && last->is_fresh) {
		report(worker, origin, last, now_ns); /* it was two chunks, and this is the first */
		last->opened_ns = last->reopened_ns;
		last->started_ns = now_ns;
		last->is_fresh = false;
	} else {
		report(worker, origin, NULL, now_ns);
		if (last)
			last->started_ns = now_ns;
		/* The round before was then that of a step from before the probes. */
		if (was_fresh)
			worker->doubted_ns = now_ns;
	}
}

void worker_catch_up(struct worker *worker, const struct origin *origin, struct sequence *sequence)
{
	struct batch_list *oldest = worker->flying[0];

	if (!sequence->prompt_steps_due) {
		worker->early_answers = 0;
		return;
	}
	if (!oldest || oldest->opened_ns > worker->round_ns)
		return;
	oldest->started_ns = oldest->opened_ns;
	if (!oldest->is_fresh) {
		worker->early_answers++;
		worker->doubted_ns = origin->time_ns;
	}
	land(worker, origin, worker->round_ns);
	if (worker->flying[0])
		worker->flying[0]->started_ns = worker->flying[0]->opened_ns;
	if (worker->early_answers == SYNC_PROOF_ANSWERS)
		worker->scheduling = SCHEDULING_SYNC;
}

struct worker *worker_find_or_add(const struct call *call)
{
	struct worker *worker = worker_of(&call->origin);
	char name[NAME_BYTES];

	if (worker && worker->probed_ns == call->probed_ns)
		return worker;
	worker = lru_map_add(call->origin.remembered, name_of(name, &call->origin, UNKNOWN),
			     sizeof(*worker));
	worker->probed_ns = call->probed_ns;
	worker->scheduling = call->scheduling;
	worker->decode_step_ns = DEFAULT_DECODE_STEP_NS;
	worker->id_offset = UNKNOWN;
	return worker;
}
