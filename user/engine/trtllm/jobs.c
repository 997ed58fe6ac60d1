/* Follows each request on the engine channel, and dates its tokens. */
#include "engine/trtllm/jobs.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/trtllm/binding.h"
#include "engine/trtllm/trtllm.h"

#define ID_BYTES 48
#define MISREADS_IN_A_ROW 3
/* A client id has its front end's number in the bits from here up, or in later releases from 57. */
#define FRONT_END_SHIFT 48
#define SHARED_NAME "\nseveral front ends"

struct submission {
	struct command command;
	int64_t submitted_ns;
	int64_t position; /* in the order of submission, where each sample counts */
	int64_t engine_id;
	int64_t sampled_ns;		     /* if the engine's own times gave it */
	int64_t sent_step, sent_preemptions; /* how far its events have been sent */
	bool is_followed;		     /* through the worker's steps */
	bool has_token, is_uncounted;
};

/* Each front end counts its requests from 2. */
static const char *id_of(char to[ID_BYTES], const struct origin *origin, int64_t client_id)
{
	snprintf(to, ID_BYTES, "%d:%" PRId64, origin->pid, client_id);
	return to;
}

/* The origin under which this request's worker and sequences are remembered. */
static struct origin worker_origin(const struct origin *origin, int64_t client_id)
{
	return client_id >> FRONT_END_SHIFT ? launcher_origin(origin) : *origin;
}

void trtllm_submit(const struct origin *origin, const struct command *command)
{
	char id[ID_BYTES], shared_id[ID_BYTES];
	int64_t *extra_samples =
		lru_map_find(origin->remembered, id_of(id, origin, UNKNOWN), sizeof(*extra_samples)) ?:
			lru_map_add(origin->remembered, id, sizeof(*extra_samples));
	struct submission new = {
		.command = *command,
		.submitted_ns = origin->time_ns,
		.position = command->client_id + *extra_samples,
		.engine_id = UNKNOWN,
		.sampled_ns = UNKNOWN,
	};

	*extra_samples += command->samples - 1;
	if (command->client_id >> FRONT_END_SHIFT)
		lru_map_add(origin->remembered, SHARED_NAME, 0);
	id_of(id, origin, command->client_id);
	*(struct submission *)lru_map_add(origin->remembered, id, sizeof(new)) = new;

	struct event event = submit_event(id);

	snprintf(shared_id, sizeof(shared_id), "%" PRId64, command->shared_id);
	event.submit.prompt_tokens = command->prompt_tokens;
	event.submit.role = command->role;
	event.submit.shared_id = known(command->shared_id) ? shared_id : NULL;
	origin_send(origin, event);
}

void trtllm_cancel(const struct origin *origin, int64_t client_id)
{
	char id[ID_BYTES];

	origin_send(origin,
		    (struct event){ EVENT_ABORT, .abort = { id_of(id, origin, client_id) } });
}

/* A response, and all that is remembered about its request. */
struct answer {
	const struct origin *origin;
	const struct response *response;
	const char *id;
	struct submission *submission;
	struct origin at_worker;
	struct worker *worker; /* NULL unless its calls have been seen since the submission */
	bool has_times;
};

/* Warns that only the engine's own times could have split this request, unless they did. */
static void warn_of_blind_spot(const struct answer *answer, const char *what)
{
	char subject[WARNING_SUBJECT_BYTES];

	if (answer->has_times)
		return;
	snprintf(subject, sizeof(subject), "%s; " TURN_ON_TIMES "%s", what,
		 known(answer->response->tokens) ? "" : ", and use no postprocess workers");
	origin_send(answer->origin,
		    (struct event){ EVENT_WARNING,
				    .warning = { WARNING_PROBE_BLIND, .subject = subject } });
}

/*
 * The uprobes read a struct whose layout is no stable ABI. If it changes, no prompt's length fits.
 */
static void count_misread(const struct answer *answer)
{
	struct worker *worker = answer->worker;

	if (++worker->misreads < MISREADS_IN_A_ROW)
		return;
	worker->is_misread = true;
	if (!worker->batches)
		warn_of_blind_spot(answer,
				   "an attention backend that lists no batch, as FlashInfer");
	else if (!answer->has_times)
		origin_warn(answer->origin, WARNING_PROBE_WRONG);
}

static struct sequence *bind(const struct answer *answer)
{
	const struct submission *submission = answer->submission;
	const struct command *command = &submission->command;
	bool is_disaggregated = known(command->shared_id), is_unseen = false;
	bool is_in_order =
		!is_disaggregated && !lru_map_find(answer->origin->remembered, SHARED_NAME, 0);
	struct wanted wanted = {
		.submitted_ns = submission->submitted_ns,
		.prompt_tokens = command->prompt_tokens,
		.position = is_in_order ? submission->position : UNKNOWN,
		.engine_id = is_disaggregated ? command->shared_id : answer->response->engine_id,
		.tokens = answer->response->tokens,
		.streams = command->streams,
	};
	struct sequence *sequence =
		bind_sequence(answer->worker, &answer->at_worker, &wanted, &is_unseen);

	if (is_unseen)
		count_misread(answer);
	else if (!sequence && answer->worker->scheduling == SCHEDULING_DEEP)
		warn_of_blind_spot(answer, "requests that another rank runs");
	return sequence;
}

/* Sends the request's marks from the worker's calls, and follows it from now on, if that works. */
static void mark_by_calls(const struct answer *answer)
{
	struct submission *submission = answer->submission;
	struct worker *worker = answer->worker;
	struct sequence *sequence = bind(answer);

	if (!sequence)
		return;
	submission->engine_id = sequence->id;
	if (worker->scheduling == SCHEDULING_DEEP) {
		if (!answer->has_times)
			origin_mark(answer->origin, answer->id, MARK_SCHEDULED,
				    sequence->scheduled_ns);
		return;
	}
	worker_catch_up(worker, &answer->at_worker, sequence);
	if (sequence->prompt_steps_in_flight || !known(sequence->sampled_ns) ||
	    sequence->scheduled_ns < worker->mispaired_ns)
		return;
	if (answer->has_times && !times_confirm(&answer->response->times, worker, sequence)) {
		count_misread(answer);
		return;
	}
	worker->misreads = 0;
	submission->is_followed = true;
	submission->sent_step = sequence->first_step - 1;
	origin_mark(answer->origin, answer->id, MARK_SCHEDULED, sequence->scheduled_ns);
	origin_mark(answer->origin, answer->id, MARK_STARTED, sequence->started_ns);
}

/* The worker, if its rounds had calls for this very request. Otherwise they may be misread. */
static struct worker *worker_with_rounds(const struct answer *answer)
{
	const struct sequence *sequence =
		sequence_of(&answer->at_worker, answer->response->engine_id);

	if (!answer->worker || answer->worker->scheduling == SCHEDULING_DEEP)
		return NULL;
	if (sequence && sequence->prompt_tokens == answer->submission->command.prompt_tokens) {
		if (answer->worker->is_timed)
			answer->worker->misreads = 0;
		return answer->worker;
	}
	count_misread(answer);
	return NULL;
}

static void mark_first_token(const struct answer *answer)
{
	struct submission *submission = answer->submission;
	const struct request_times *times = &answer->response->times;
	struct worker *worker = answer->worker;
	struct sequence *sequence = sequence_of(&answer->at_worker, answer->response->engine_id);

	if (sequence)
		sequence->has_response = true;
	if (worker)
		worker_note_times(worker, answer->has_times);
	if (submission->command.samples > 1)
		return;
	if (submission->command.role == JOB_DECODE) {
		warn_of_blind_spot(answer, "requests that another server prefilled");
		if (answer->has_times)
			submission->sampled_ns =
				times_mark_handover(answer->origin, answer->id, times);
		return;
	}
	if (worker && !worker->is_timed && !worker->is_misread &&
	    (worker->batches || !answer->has_times))
		mark_by_calls(answer);
	if (!submission->is_followed && answer->has_times && known(times->scheduled_ns))
		submission->sampled_ns = times_mark_prefill(answer->origin, answer->id, times,
							    worker_with_rounds(answer), sequence);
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

/* The engine's own times date a request's first token and its last, and none between. */
static void date_by_times(const struct answer *answer, struct event *output)
{
	int64_t sampled_ns = answer->submission->sampled_ns;
	int64_t last_ns = answer->response->times.last_token_ns;

	if (output->output.tokens == 1) {
		output->output.stamp_ns = sampled_ns;
		return;
	}
	send_token(answer->origin, *output, sampled_ns);
	origin_mark(answer->origin, answer->id, MARK_UNDATED, UNKNOWN);
	output->output.tokens--;
	if (last_ns >= sampled_ns && last_ns <= answer->origin->time_ns)
		output->output.stamp_ns = last_ns;
}

static void send_outputs(const struct answer *answer)
{
	const struct origin *origin = answer->origin;
	const struct response *response = answer->response;
	struct submission *submission = answer->submission;
	struct event output = output_event(answer->id, origin->time_ns, response->tokens);
	struct sequence *sequence =
		submission->is_followed && answer->worker && !answer->worker->is_timed ?
			sequence_of(&answer->at_worker, submission->engine_id) :
			NULL;

	output.output.rank = 0;
	output.output.cached_tokens = response->cached_tokens;
	if (response->is_final)
		output.output.finish_reason = response->failed ? "error" : "";
	if (!known(response->tokens))
		output.output.tokens =
			sequence ? MAX(sequence->last_step - submission->sent_step, 1) : 1;
	for (; sequence && submission->sent_preemptions < sequence->preemptions;
	     submission->sent_preemptions++)
		origin_mark(origin, answer->id, MARK_PREEMPTED, UNKNOWN);
	if (sequence && output.output.tokens)
		send_earlier_tokens(origin, answer->worker, submission, sequence, &output);
	else if (!submission->has_token && known(submission->sampled_ns))
		date_by_times(answer, &output);
	else if (submission->is_followed ? !sequence :
					   !submission->has_token && !submission->command.streams)
		origin_mark(origin, answer->id, MARK_UNDATED, UNKNOWN);
	origin_send(origin, output);
	if (!known(response->tokens) && !submission->is_uncounted)
		origin_mark(origin, answer->id, MARK_UNCOUNTED, UNKNOWN);
	submission->is_uncounted |= !known(response->tokens);
	submission->has_token |= output.output.tokens > 0;
}

void trtllm_respond(const struct origin *origin, const struct response *response)
{
	char id[ID_BYTES];
	struct submission *submission = lru_map_find(
		origin->remembered, id_of(id, origin, response->client_id), sizeof(*submission));
	struct answer answer = { origin, response, id, submission,
				 worker_origin(origin, response->client_id) };
	struct worker *worker = worker_of(&answer.at_worker);
	int64_t engine_id = response->engine_id;

	/* A request that the engine refused was given no id. */
	if (worker && response->failed)
		worker->id_offset = UNKNOWN;
	if (submission) {
		answer.worker =
			worker && submission->submitted_ns >= worker->probed_ns ? worker : NULL;
		answer.has_times =
			times_fit(&response->times, submission->submitted_ns, origin->time_ns);
		if (!submission->has_token && response->tokens)
			mark_first_token(&answer);
		send_outputs(&answer);
		engine_id = known(submission->engine_id) ? submission->engine_id : engine_id;
	}
	if (!response->is_final)
		return;
	lru_map_remove(origin->remembered, id);
	if (known(engine_id))
		sequence_forget(&answer.at_worker, engine_id);
}
