/* Binds each request on the engine channel to a sequence in the worker, and dates its tokens. */
#include "engine/trtllm/jobs.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/trtllm/worker.h"

#define ID_BYTES 48
#define MISREADS_IN_A_ROW 3

struct submission {
	int64_t submitted_ns, prompt_tokens;
	int64_t position; /* in the order of submission, where each sample counts */
	int64_t engine_id;
	int64_t sent_step, sent_preemptions; /* how far its events have been sent */
	bool can_be_followed, is_followed;   /* through the worker's steps */
	bool streams, has_token, is_uncounted;
};

/* Each front end counts its requests from 2. */
static const char *id_of(char to[ID_BYTES], const struct origin *origin, int64_t client_id)
{
	snprintf(to, ID_BYTES, "%d:%" PRId64, origin->pid, client_id);
	return to;
}

void trtllm_submit(const struct origin *origin, const struct command *command)
{
	char id[ID_BYTES];
	int64_t *extra_samples =
		lru_map_find(origin->remembered, id_of(id, origin, UNKNOWN), sizeof(*extra_samples)) ?:
			lru_map_add(origin->remembered, id, sizeof(*extra_samples));
	struct submission new = {
		.submitted_ns = origin->time_ns,
		.position = command->client_id + *extra_samples,
		.prompt_tokens = command->prompt_tokens,
		.engine_id = UNKNOWN,
		.streams = command->streams,
		.can_be_followed = command->samples == 1 && !command->is_prefilled,
	};

	*extra_samples += command->samples - 1;
	id_of(id, origin, command->client_id);
	*(struct submission *)lru_map_add(origin->remembered, id, sizeof(new)) = new;

	struct event event = submit_event(id);

	event.submit.prompt_tokens = new.prompt_tokens;
	origin_send(origin, event);
}

void trtllm_cancel(const struct origin *origin, int64_t client_id)
{
	char id[ID_BYTES];

	origin_send(origin,
		    (struct event){ EVENT_ABORT, .abort = { id_of(id, origin, client_id) } });
}

static bool fits(const struct sequence *sequence, const struct submission *submission)
{
	return sequence && !sequence->is_bound && sequence->listed_in &&
	       sequence->prompt_tokens == submission->prompt_tokens;
}

/* Whether the steps that have ended would have given this as the sequence's first response. */
static bool could_have_sent(const struct sequence *sequence, const struct worker *worker,
			    const struct submission *submission, const struct response *response)
{
	if (!fits(sequence, submission) || sequence->prompt_steps_in_flight ||
	    sequence->seen_ns < submission->submitted_ns)
		return false;
	if (submission->streams)
		return sequence->first_step >= worker->steps - 1;
	return !known(response->tokens) || sequence->token_steps == response->tokens;
}

struct search {
	size_t fitting, due;
	struct sequence *found;
};

static struct search search_last_steps(const struct worker *worker, const struct origin *origin,
				       const struct submission *submission,
				       const struct response *response)
{
	struct search search = {};

	for (size_t back = 0; back < ARRAY_SIZE(worker->reported) && worker->reported[back];
	     back++) {
		const struct batch_list *list = worker->reported[back];

		for (size_t i = 0; i < list->count; i++) {
			struct sequence *sequence = sequence_of(origin, list->members[i].id);

			search.fitting += fits(sequence, submission);
			if (sequence != search.found &&
			    could_have_sent(sequence, worker, submission, response)) {
				search.due++;
				search.found = sequence;
			}
		}
	}
	return search;
}

/*
 * The uprobes read a struct whose layout is no stable ABI. If it changes, no prompt's length fits.
 */
static void count_misread(struct worker *worker, const struct origin *origin)
{
	if (++worker->misreads < MISREADS_IN_A_ROW)
		return;
	worker->is_misread = true;
	origin_warn(origin, WARNING_PROBE_WRONG);
}

/*
 * Finds the request's sequence. The response's engine id is tried first, but a postprocess worker
 * leaves it out, and some releases before 1.2 send garbage. Engine ids are given in the order of
 * submission, so the offset from an earlier binding is tried next. Last comes a search of the
 * latest steps for the only sequence that fits.
 */
static struct sequence *bind(struct worker *worker, const struct origin *origin,
			     const struct submission *submission, const struct response *response)
{
	struct sequence *sequence =
		response->engine_id > 0 ? sequence_of(origin, response->engine_id) : NULL;

	if (!fits(sequence, submission) && known(worker->id_offset)) {
		sequence = sequence_of(origin, submission->position + worker->id_offset);
		if (sequence && sequence->seen_ns < submission->submitted_ns)
			sequence = NULL;
	}
	if (!fits(sequence, submission) && worker->scheduling != SCHEDULING_DEEP) {
		struct search search = search_last_steps(worker, origin, submission, response);

		sequence = search.due == 1 ? search.found : NULL;
		if (!search.fitting && known(response->tokens) && !known(worker->id_offset))
			count_misread(worker, origin);
	}
	if (!fits(sequence, submission))
		return NULL;
	worker->misreads = 0;
	sequence->is_bound = true;
	worker->id_offset = sequence->id - submission->position;
	return sequence;
}

static void take_first(const struct origin *origin, const char *id, struct submission *submission,
		       const struct response *response)
{
	struct worker *worker = worker_of(origin);

	if (!worker || worker->is_misread || submission->submitted_ns < worker->probed_ns ||
	    !submission->can_be_followed)
		return;

	struct sequence *sequence = bind(worker, origin, submission, response);

	if (!sequence)
		return;
	submission->engine_id = sequence->id;
	if (worker->scheduling == SCHEDULING_DEEP) {
		origin_mark(origin, id, MARK_SCHEDULED, sequence->scheduled_ns);
		return;
	}
	worker_catch_up(worker, origin, sequence);
	if (sequence->prompt_steps_in_flight || !known(sequence->sampled_ns) ||
	    sequence->scheduled_ns < worker->mispaired_ns)
		return;
	submission->is_followed = true;
	submission->sent_step = sequence->first_step - 1;
	origin_mark(origin, id, MARK_SCHEDULED, sequence->scheduled_ns);
	origin_mark(origin, id, MARK_STARTED, sequence->started_ns);
}

static void send_token(const struct origin *origin, struct event output, int64_t stamp_ns)
{
	output.output.tokens = 1;
	output.output.stamp_ns = stamp_ns;
	output.output.finish_reason = NULL;
	origin_send(origin, output);
}

/*
 * A response can hold the tokens of several steps. This sends an output for each step but the last,
 * and leaves the remaining tokens in *output.
 */
static void send_earlier_tokens(const struct origin *origin, const struct worker *worker,
				struct submission *submission, const struct sequence *sequence,
				struct event *output)
{
	int64_t tokens = output->output.tokens;
	int64_t last_step = MIN(sequence->last_step, submission->sent_step + tokens);
	bool is_unbroken =
		sequence->last_step - sequence->first_step + 1 == sequence->token_steps &&
		last_step > submission->sent_step &&
		worker->steps - submission->sent_step <= KEPT_STAMPS;

	/*
	 * If a round had no calls, the step in flight may have given this last token, so the steps
	 * cannot be counted.
	 */
	if (output->output.finish_reason && last_step - submission->sent_step < tokens &&
	    worker->in_flight[0] && sequence->listed_in >= worker->in_flight[0]->number)
		is_unbroken = false;
	if (!submission->has_token && tokens == 1) {
		submission->sent_step++;
		output->output.stamp_ns = sequence->sampled_ns;
		return;
	}
	if (!is_unbroken) {
		if (!submission->has_token)
			send_token(origin, *output, sequence->sampled_ns);
		origin_mark(origin, output->output.id, MARK_UNDATED, UNKNOWN);
		output->output.tokens = tokens - !submission->has_token;
		output->output.stamp_ns = worker->round_ns;
		submission->sent_step = sequence->last_step;
		return;
	}
	for (; ++submission->sent_step < last_step; tokens--)
		send_token(origin, *output, worker->stamps_ns[submission->sent_step % KEPT_STAMPS]);
	output->output.tokens = tokens;
	output->output.stamp_ns = worker->stamps_ns[last_step % KEPT_STAMPS];
}

void trtllm_respond(const struct origin *origin, const struct response *response)
{
	char id[ID_BYTES];
	struct submission *submission = lru_map_find(
		origin->remembered, id_of(id, origin, response->client_id), sizeof(*submission));
	struct event output = output_event(id, origin->time_ns, response->tokens);

	output.output.rank = 0;
	output.output.cached_tokens = response->cached_tokens;
	if (submission && !submission->has_token && response->tokens)
		take_first(origin, id, submission, response);

	struct worker *worker = worker_of(origin);
	int64_t engine_id = submission && known(submission->engine_id) ? submission->engine_id :
									 response->engine_id;
	struct sequence *sequence = worker && submission && submission->is_followed ?
					    sequence_of(origin, engine_id) :
					    NULL;

	if (response->is_final)
		output.output.finish_reason = response->failed ? "error" : "";
	/* A request that the engine refused was given no id. */
	if (worker && response->failed)
		worker->id_offset = UNKNOWN;
	if (!known(response->tokens))
		output.output.tokens =
			sequence ? MAX(sequence->last_step - submission->sent_step, 1) : 1;
	for (; sequence && submission->sent_preemptions < sequence->preemptions;
	     submission->sent_preemptions++)
		origin_mark(origin, id, MARK_PREEMPTED, UNKNOWN);
	if (sequence && output.output.tokens)
		send_earlier_tokens(origin, worker, submission, sequence, &output);
	else if (submission && !submission->has_token && !submission->streams)
		origin_mark(origin, id, MARK_UNDATED, UNKNOWN);
	if (submission) {
		origin_send(origin, output);
		if (!known(response->tokens) && !submission->is_uncounted)
			origin_mark(origin, id, MARK_UNCOUNTED, UNKNOWN);
		submission->is_uncounted |= !known(response->tokens);
		submission->has_token |= output.output.tokens > 0;
	}
	if (response->is_final) {
		lru_map_remove(origin->remembered, id);
		if (known(engine_id))
			sequence_forget(origin, engine_id);
	}
}
