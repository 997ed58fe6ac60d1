/* Matches the worker's rounds to the batches that it listed, and sends an event for each step. */
#include "engine/trtllm/worker.h"

#include <inttypes.h>
#include <stdio.h>

#define NAME_BYTES 48
#define DEFAULT_DECODE_STEP_NS (20 * NS_PER_MS)
#define LAUNCHER_NAME "\nlauncher"
/* This many early tokens show that a worker has no overlap, whatever its options say. */
#define SYNC_PROOF_ANSWERS 3

static const char *name_of(char to[NAME_BYTES], const struct origin *origin, int64_t id)
{
	snprintf(to, NAME_BYTES, "\n%d engine %" PRId64, origin->pid, id);
	return to;
}

struct origin launcher_origin(const struct origin *origin)
{
	const int *pid = lru_map_find(origin->remembered, LAUNCHER_NAME, sizeof(*pid));
	struct origin launcher = *origin;

	launcher.pid = pid ? *pid : origin->pid;
	return launcher;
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
	*sequence = (struct sequence){
		.id = id,
		.prompt_tokens = UNKNOWN,
		.seen_ns = origin->time_ns,
		.scheduled_ns = UNKNOWN,
		.started_ns = UNKNOWN,
		.sampled_ns = UNKNOWN,
		.first_answered_ns = UNKNOWN,
	};
	return sequence;
}

static size_t max_in_flight(const struct worker *worker)
{
	return worker->scheduling == SCHEDULING_SYNC ? 1 : ARRAY_SIZE(worker->in_flight);
}

static void count_step_for(struct sequence *sequence, const struct worker *worker,
			   const struct batch_list *list, bool in_prompt, int64_t stamp_ns)
{
	if (!known(sequence->started_ns))
		sequence->started_ns = list->started_ns;
	if (in_prompt && sequence->decodes) {
		sequence->preemptions += !sequence->is_preempted;
		sequence->is_preempted = true;
		return;
	}
	/* Only later does it show which chunk was the last, so each is taken to be the last. */
	if (in_prompt) {
		sequence->first_step = worker->steps;
		sequence->sampled_ns = stamp_ns;
		sequence->token_steps = 0;
	}
	sequence->decodes = !in_prompt;
	sequence->is_preempted = false;
	sequence->last_step = worker->steps;
	sequence->token_steps++;
}

/* list is NULL for a step that was not seen to begin. */
static void report_step(struct worker *worker, const struct origin *origin,
			const struct batch_list *list, int64_t stamp_ns)
{
	int64_t count = list ? (int64_t)list->count : UNKNOWN;
	bool is_new = stamp_ns != worker->stamps_ns[worker->steps % KEPT_STAMPS];

	worker->steps += is_new;
	worker->stamps_ns[worker->steps % KEPT_STAMPS] = stamp_ns;
	for (int64_t i = 0; i < count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence)
			count_step_for(sequence, worker, list, list->members[i].in_prompt,
				       stamp_ns);
	}
	if (is_new && worker->scheduling != SCHEDULING_DEEP && !worker->is_misread) {
		struct event event = step_event(0, stamp_ns, 0, (int64_t)worker->in_flight_count);

		event.step.scheduled_ns = list ? list->opened_ns : UNKNOWN;
		event.step.members = count;
		origin_send(origin, event);
	}
}

/* With overlap, a worker learns a step late that a request has stopped, and runs it once more. */
static bool has_no_live_member(const struct batch_list *list, const struct origin *origin)
{
	for (size_t i = 0; i < list->count; i++)
		if (sequence_of(origin, list->members[i].id))
			return false;
	return true;
}

/*
 * When the next step began. The round that ends the last step also waits for the next one's launch,
 * and launching a prompt can take longer than a decode step. Then the last step is taken to have
 * been as long as the decode step before it.
 */
static int64_t start_after(const struct worker *worker, const struct batch_list *last,
			   const struct batch_list *next, int64_t round_ns)
{
	int64_t likely_ns = MAX(last->started_ns + worker->decode_step_ns, next->opened_ns + 1);

	return !last->prompts && next->prompts && round_ns - likely_ns > STEP_SPREAD_NS ?
		       likely_ns :
		       round_ns;
}

/* Ends the oldest step in flight. */
static void end_oldest_step(struct worker *worker, const struct origin *origin, int64_t stamp_ns)
{
	struct batch_list *list = worker->in_flight[0];

	worker->in_flight[0] = worker->in_flight[1];
	worker->in_flight[1] = NULL;
	worker->in_flight_count--;
	for (size_t i = 0; i < list->count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence && list->members[i].in_prompt && sequence->prompt_steps_in_flight)
			sequence->prompt_steps_in_flight--;
	}
	if (list->is_over)
		return;
	if (worker->in_flight[0])
		worker->in_flight[0]->started_ns =
			start_after(worker, list, worker->in_flight[0], stamp_ns);
	/* This round may yet turn out to be the next step's. */
	if (has_no_live_member(list, origin))
		return;
	if (!list->prompts && !(worker->in_flight[0] && worker->in_flight[0]->prompts))
		worker->decode_step_ns = stamp_ns - list->started_ns;
	report_step(worker, origin, list, stamp_ns);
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
 * Returns true if the listing only repeats the last batch. Some models list each batch more than
 * once, which shows when a repeat comes while a round is overdue. The first two chunks of a lone
 * prompt look like a repeat too, and are told apart at the next round.
 */
static bool merge(struct worker *worker, const struct origin *origin, const struct batch_list *list,
		  struct batch_list *last)
{
	const struct batch_list *oldest = worker->in_flight[0];

	if (worker->choice.verdict == CHOICE_IS_BATCH ||
	    last->opened_ns < MAX(worker->round_ns, worker->grew_ns) ||
	    !has_same_members(list, last) || list->prompts < last->prompts)
		return false;
	if ((worker->growths && last->prompts < last->count) ||
	    (worker->in_flight_count == max_in_flight(worker) &&
	     (oldest->prompts || last->prompts) && !has_no_live_member(oldest, origin)))
		worker->repeats = MAX(worker->repeats, last->repeats + 1);
	if (last->repeats >= worker->repeats && !last->is_all_new)
		return false;
	if (last->repeats++ == worker->repeats)
		last->reopened_ns = list->opened_ns;
	return true;
}

static void launch(struct worker *worker, const struct origin *origin, struct batch_list *list)
{
	struct batch_list *before = worker->in_flight_count ? worker->in_flight[0] : NULL;

	if (before && list->opened_ns - before->started_ns > worker->decode_step_ns)
		before->is_over = (list->is_all_new && !before->prompts) ||
				  has_no_live_member(before, origin);
	worker->in_flight[worker->in_flight_count++] = list;
	for (size_t i = 0; i < list->count; i++) {
		struct sequence *sequence = sequence_of(origin, list->members[i].id);

		if (sequence)
			sequence->prompt_steps_in_flight += list->members[i].in_prompt;
	}
}

void worker_close_listing(struct worker *worker, const struct origin *origin)
{
	struct batch_list *list = worker->listing;
	struct batch_list *last =
		worker->in_flight_count ? worker->in_flight[worker->in_flight_count - 1] : NULL;

	worker->listing = NULL;
	if (!list || !list->count || (last && merge(worker, origin, list, last)))
		return;
	if (worker->in_flight_count == max_in_flight(worker)) {
		struct batch_list *oldest = worker->in_flight[0];

		oldest->is_over = has_no_live_member(oldest, origin);
		/* A prompt's step always has its round, so this is a draft model's batch. */
		if (oldest->prompts && !oldest->is_over)
			return;
		/* With a stream interval, a round in which no response is due has no calls. */
		end_oldest_step(worker, origin, list->opened_ns - 1);
	}
	launch(worker, origin, list);
}

void worker_open_listing(struct worker *worker, const struct origin *origin)
{
	struct batch_list *list = worker->lists;

	worker_close_listing(worker, origin);
	while (list == worker->in_flight[0] || list == worker->in_flight[1] ||
	       list == worker->reported[0] || list == worker->reported[1])
		list++;
	list->number = ++worker->batches;
	list->opened_ns = list->started_ns = origin->time_ns;
	list->reopened_ns = UNKNOWN;
	list->count = list->prompts = list->repeats = 0;
	list->is_all_new = true;
	list->is_over = false;
	worker->listing = list;
}

void worker_take_round(struct worker *worker, const struct origin *origin)
{
	worker_close_listing(worker, origin);

	int64_t now_ns = origin->time_ns, before_ns = worker->round_ns;
	struct batch_list *last =
		worker->in_flight_count ? worker->in_flight[worker->in_flight_count - 1] : NULL;

	worker->rounds++;
	worker->round_ns = now_ns;
	worker->round_log[worker->rounds % KEPT_ROUNDS] = (struct round){ now_ns };
	/* A step with no live member has a round only in some releases. */
	if (worker->in_flight_count == 2 && last->is_all_new && known(last->reopened_ns) &&
	    has_no_live_member(worker->in_flight[0], origin)) {
		worker->in_flight[0]->is_over = true;
		end_oldest_step(worker, origin, now_ns);
	}

	bool ended_first_step = worker->ended_first_step;

	worker->ended_first_step = false;
	if (last &&
	    (worker->in_flight_count == max_in_flight(worker) || last->opened_ns < before_ns)) {
		end_oldest_step(worker, origin, now_ns);
	} else if (last && last->is_all_new && !known(last->reopened_ns)) {
		end_oldest_step(worker, origin, now_ns);
		worker->ended_first_step = true;
	} else if (last && last->is_all_new) {
		report_step(worker, origin, last, now_ns); /* the first of two chunks */
		last->opened_ns = last->reopened_ns;
		last->started_ns = now_ns;
		last->is_all_new = false;
	} else {
		report_step(worker, origin, NULL, now_ns);
		if (last)
			last->started_ns = now_ns;
		/* So the round before really ended a step from before the uprobes were placed. */
		if (ended_first_step)
			worker->mispaired_ns = now_ns;
	}
}

void worker_catch_up(struct worker *worker, const struct origin *origin, struct sequence *sequence)
{
	struct batch_list *oldest = worker->in_flight[0];

	if (!sequence->prompt_steps_in_flight) {
		worker->early_answers = 0;
		return;
	}
	if (!oldest || oldest->opened_ns > worker->round_ns)
		return;
	oldest->started_ns = oldest->opened_ns;
	if (!oldest->is_all_new) {
		worker->early_answers++;
		worker->mispaired_ns = origin->time_ns;
	}
	end_oldest_step(worker, origin, worker->round_ns);
	if (worker->in_flight[0])
		worker->in_flight[0]->started_ns = worker->in_flight[0]->opened_ns;
	if (worker->early_answers == SYNC_PROOF_ANSWERS)
		worker->scheduling = SCHEDULING_SYNC;
}

void worker_note_times(struct worker *worker, bool are_given)
{
	if (!are_given) {
		worker->times = TIMES_NOT_ALWAYS;
	} else if (worker->times == TIMES_NOT_YET) {
		worker->times = TIMES_ALWAYS;
		worker->is_timed = true;
		worker->listing = worker->in_flight[0] = worker->in_flight[1] = NULL;
		worker->in_flight_count = 0;
	}
}

struct worker *worker_find_or_add(const struct call *call, bool has_no_listings)
{
	struct worker *worker = worker_of(&call->origin);
	enum times_seen times = call->wants_batches ? TIMES_NOT_ALWAYS :
				worker		    ? worker->times :
						      TIMES_NOT_YET;
	bool is_timed = times == TIMES_ALWAYS || has_no_listings;
	bool resumes_listings = worker && worker->is_timed && !is_timed;
	bool has_missed_calls = !worker || worker->probed_ns < call->probed_ns;
	enum choice_verdict verdict = worker ? worker->choice.verdict : CHOICE_UNCHECKED;
	char name[NAME_BYTES];

	if (!has_missed_calls && !resumes_listings)
		return worker;
	*(int *)lru_map_add(call->origin.remembered, LAUNCHER_NAME, sizeof(int)) = call->origin.pid;
	worker = lru_map_add(call->origin.remembered, name_of(name, &call->origin, UNKNOWN),
			     sizeof(*worker));
	worker->probed_ns = has_missed_calls ? call->probed_ns : call->origin.time_ns;
	worker->scheduling = call->scheduling;
	worker->decode_step_ns = DEFAULT_DECODE_STEP_NS;
	worker->id_offset = UNKNOWN;
	worker->times = times;
	worker->choice.verdict = verdict;
	worker->is_timed = is_timed;
	return worker;
}
