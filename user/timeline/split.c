/* From a request's marks to its record. docs/numbers.md defines each figure. */
#include "timeline/request.h"

#include "base/text.h"
#include "timeline/settle.h"
#include "timeline/parts.h"

/* The two clocks are read at slightly different places, and a stamp is rounded. */
#define CLOCK_SLACK_NS (50 * NS_PER_US)

struct split {
	const struct request *request;
	const struct jobs *jobs;
	struct record *record;
	struct job *job; /* that of the choice which the marks follow, or NULL */
	bool streamed;
	bool marks_are_guess; /* the engine's own, whatever the GPU shows */
	bool foreign_clock, start_is_guess, prefilled_is_guess;
	int64_t shift_ns;
	int64_t marks[MARKS]; /* nanoseconds, until put_in_order() makes them microseconds */
};

const char *const join_names[JOINS] = { NULL, "exact", "inferred", "ambiguous" };

const char *const role_words[SERVING_ROLES] = { NULL, "both", "prefill", "decode" };

static int64_t to_us(int64_t ns)
{
	return known(ns) ? (ns + NS_PER_US / 2) / NS_PER_US : UNKNOWN;
}

static int64_t elapsed(int64_t from, int64_t to)
{
	return known(from) && known(to) ? MAX(to - from, 0) : UNKNOWN;
}

static void add_known(int64_t *sum, int64_t part)
{
	if (known(part))
		*sum = MAX(*sum, 0) + part;
}

static enum outcome outcome_of(const struct request *request, const struct job *job)
{
	bool has_token =
		known(request->written_ns) ||
		(request->stream != 1 && (request->output_tokens > 0 || (job && job->tokens)));

	if (request->failed || (request->status >= 300 && known(request->first_byte_ns)))
		return OUTCOME_ERROR;
	if (known(request->left_ns))
		return OUTCOME_ABANDONED;
	if (request_is_finished(request) || request->ending == ENDING_COMPLETE)
		return has_token ? OUTCOME_OK : OUTCOME_NO_TOKEN;
	if (request->ending == ENDING_LOST)
		return OUTCOME_LOST;
	return known(request->ending) ? OUTCOME_ERROR : OUTCOME_UNFINISHED;
}

/*
 * What to add to the engine's stamps, or UNKNOWN if they cannot be true of this request. An engine
 * on another host has a clock of its own, which the time of the output's arrival stands in for.
 */
static int64_t stamp_shift(struct split *split, int64_t clock_offset_ns)
{
	const struct job *job = split->job;
	int64_t earliest_ns = job->first.stamp_ns, read_ns = split->request->read_ns;

	for (size_t i = 0; i < job->mark_count; i++) {
		if (job->marks[i].stamp_ns > job->first.stamp_ns)
			return UNKNOWN;
		earliest_ns = MIN(earliest_ns, job->marks[i].stamp_ns);
	}

	int64_t shift_ns = -clock_offset_ns;

	if (earliest_ns + shift_ns < read_ns - CLOCK_SLACK_NS ||
	    job->first.stamp_ns + shift_ns > job->first.seen_ns + CLOCK_SLACK_NS) {
		shift_ns = job->first.seen_ns - job->first.stamp_ns;
		split->foreign_clock = true;
	}
	if (earliest_ns + shift_ns < read_ns - CLOCK_SLACK_NS)
		return UNKNOWN;
	/* The probe on the send can run after the engine has taken the request in. */
	split->marks[SUBMITTED] = MIN(split->marks[SUBMITTED], earliest_ns + shift_ns);
	return shift_ns;
}

static void place_engine_marks(struct split *split, struct jobs *jobs)
{
	struct job *job = split->job;

	split->marks[SUBMITTED] = job->submitted_ns;
	if (!job->outputs || job->missed_first || job->first_is_undated)
		return;

	int64_t shift_ns = stamp_shift(split, jobs->steps.clock_offset_ns);

	if (!known(shift_ns))
		return;
	starts_resolve_through(jobs, job);
	split->shift_ns = shift_ns;
	split->marks[SAMPLED] = job->first.stamp_ns + shift_ns;
	if (known(job->started_stamp_ns))
		split->marks[STARTED] = job->started_stamp_ns + shift_ns;
	split->marks_are_guess = job_start_is_estimate(jobs, job);
	split->start_is_guess = split->marks_are_guess || job->start_needs_gpu;
	if (known(job->prefilled_stamp_ns))
		split->marks[PREFILLED] =
			MIN(job->prefilled_stamp_ns, job->first.stamp_ns) + shift_ns;
	if (!job->gpu_time || !known(job->gpu_time->prefilled_ns) || split->foreign_clock)
		return;
	split->prefilled_is_guess = job->gpu_time->prefilled_is_guess;
	split->marks[PREFILLED] = MIN(job->gpu_time->prefilled_ns, split->marks[SAMPLED]);
	if (!known(job->gpu_time->started_ns))
		return;
	split->marks[STARTED] = job->gpu_time->started_ns;
	split->start_is_guess = split->marks_are_guess || job->gpu_time->start_is_guess;
}

static void put_in_order(int64_t marks[MARKS], enum mark last)
{
	int64_t floor_ns = UNKNOWN, ceiling_ns = known(marks[last]) ? marks[last] : INT64_MAX;

	for (enum mark mark = 0; mark < MARKS; mark++) {
		if (!known(marks[mark]))
			continue;
		floor_ns = MAX(floor_ns, mark > last ? marks[mark] : MIN(marks[mark], ceiling_ns));
		marks[mark] = to_us(floor_ns);
	}
}

/* Moves what it can of that much time from one part to another. */
static void move_time(struct record *record, enum field from, enum field to, int64_t ns)
{
	if (!known(record->number[from]))
		return;

	int64_t us = MIN(to_us(MAX(ns, 0)), record->number[from]);

	record->number[from] -= us;
	add_known(&record->number[to], us);
}

static void set_context(const struct split *split, const struct jobs *jobs,
			struct request_context *context)
{
	*context = (struct request_context){ jobs,
					     split->job,
					     split->job ? split->job->rank : UNKNOWN,
					     .shift_ns = split->shift_ns,
					     .deferred_from_ns = UNKNOWN,
					     .deferred_until_ns = UNKNOWN,
					     .repeated_bytes = split->request->repeated_bytes,
					     .withheld_ns = split->request->withheld_ns,
					     .held_by_nagle = split->request->held_by_nagle,
					     .shows_submissions =
						     split->request->front_end->runs_jobs };
	for (enum mark mark = 0; mark < MARKS; mark++)
		context->marks[mark] =
			known(split->marks[mark]) ? split->marks[mark] * NS_PER_US : UNKNOWN;
	context_find_deferral(context);
}

static void fill_parts(const struct split *split, const struct request_context *context)
{
	const struct request *request = split->request;
	const int64_t *marks = split->marks;
	struct record *record = split->record;
	int64_t *number = record->number;
	bool *estimated = record->estimated;
	bool has_prefilled = known(marks[PREFILLED]);

	number[F_UPLOAD] = elapsed(marks[ARRIVED], marks[RECEIVED]);
	number[F_SOCKET_WAIT] = elapsed(marks[RECEIVED], marks[READ]);
	number[F_PREPROCESS] = elapsed(marks[READ], marks[SUBMITTED]);
	number[F_ENGINE_WAIT] = elapsed(marks[SUBMITTED], marks[STARTED]);
	number[F_PREFILL] = elapsed(marks[STARTED], marks[has_prefilled ? PREFILLED : SAMPLED]);
	number[F_FIRST_SAMPLE] = elapsed(marks[PREFILLED], marks[SAMPLED]);
	number[F_POSTPROCESS] = elapsed(marks[SAMPLED], marks[WRITTEN]);
	number[F_TRANSMIT] = elapsed(marks[WRITTEN], marks[TRANSMITTED]);
	if (known(marks[WRITTEN]) && request->rtt_ns >= 0)
		number[F_RTT] = to_us(request->rtt_ns);
	move_time(record, F_UPLOAD, F_SOCKET_WAIT, request->held_back_ns);
	move_time(record, F_POSTPROCESS, F_WITHHELD, request->withheld_ns);
	if (known(context->deferred_from_ns)) {
		move_time(record, F_ENGINE_WAIT, F_DEFERRED,
			  context->deferred_until_ns - context->deferred_from_ns);
		record->text[F_DEFERRED_REASON] = deferral_names[context->job->deferral];
	}
	if (split->job)
		move_time(record, F_PREFILL, F_ENGINE_WAIT, split->job->preempted_ns);

	estimated[F_RTT] = true;
	estimated[F_FIRST_SAMPLE] = !has_prefilled || split->prefilled_is_guess;
	estimated[F_WITHHELD] = number[F_WITHHELD] > 0;
	estimated[F_POSTPROCESS] =
		estimated[F_WITHHELD] || request->may_have_withheld || split->foreign_clock;
	estimated[F_ENGINE_WAIT] = split->foreign_clock || split->start_is_guess;
	estimated[F_PREFILL] = estimated[F_FIRST_SAMPLE] || estimated[F_ENGINE_WAIT];
	for (const struct ttft_part *row = split_rows; row < split_rows + SPLIT_ROWS; row++) {
		if (row->field == row->component || !known(number[row->field]))
			continue;
		add_known(&number[row->component], number[row->field]);
		estimated[row->component] |= estimated[row->field];
	}
	/* Only the line between these two is in doubt, and not their sum. */
	estimated[F_DEFERRED] = known(number[F_DEFERRED]);
	estimated[F_ENGINE_WAIT] |= estimated[F_DEFERRED];
}

static void fill_ttft(const struct split *split, enum mark last)
{
	int64_t *number = split->record->number;
	bool *estimated = split->record->estimated;

	number[F_TTFT] = number[F_SERVER_TTFT] = elapsed(split->marks[ARRIVED], split->marks[last]);
	if (!known(number[F_TTFT]))
		return;
	add_known(&number[F_TTFT], number[F_TRANSMIT]);
	add_known(&number[F_TTFT], number[F_RTT]);
	estimated[F_SERVER_TTFT] =
		!split->request->tcp || (last == SAMPLED && split->foreign_clock);
	estimated[F_TTFT] = estimated[F_SERVER_TTFT] || split->streamed;
	number[F_UNATTRIBUTED] = number[F_TTFT];
	for (const struct ttft_part *row = split_rows; row < split_rows + SPLIT_ROWS; row++)
		if (row->field == row->component && row->field != F_UNATTRIBUTED)
			number[F_UNATTRIBUTED] -= MAX(number[row->field], 0);
}

/* Whether all of its outputs were seen. */
static bool saw_all_outputs(const struct job *job)
{
	return !job->missed_some &&
	       (job->finish_reason || job->channel_losses == job->group->front_end->channel_losses);
}

/* Each prompt counts once, as in the reply's usage, and the outputs of all choices add up. */
static void count_engine_tokens(const struct request *request, int64_t *number)
{
	bool whole = true, outputs_lag = request_traits(request)->delays_unstreamed_outputs &&
					 request->stream != 1;

	for (const struct job *job = request->group->jobs; job; job = job->next_in_group) {
		whole &= saw_all_outputs(job) && (job->outputs || !known(request->written_ns)) &&
			 (job->finish_reason || !outputs_lag);
		add_known(&number[F_OUTPUT_TOKENS], job->tokens);
		if (job->mark_count)
			add_known(&number[F_PREEMPTIONS], job->preemptions);
		if (job->sample || request->prompt_is_misread)
			continue;
		add_known(&number[F_PROMPT_TOKENS], job->prompt_tokens);
		if (job->missed_first)
			continue;
		add_known(&number[F_CACHED_TOKENS], job->cached_tokens);
		add_known(&number[F_EXTERNAL_CACHED_TOKENS], job->external_cached_tokens);
	}
	if (!whole)
		number[F_OUTPUT_TOKENS] = number[F_PREEMPTIONS] = UNKNOWN;
}

static void fill_counts(const struct split *split)
{
	const struct request *request = split->request;
	int64_t *number = split->record->number;
	bool is_partial = request_has_unseen_choices(request);

	if (request->group && !is_partial && !request_has_unmatched_choices(request))
		count_engine_tokens(request, number);
	/* The reply's own counts outrank the engine's. */
	if (known(request->prompt_tokens) && !is_partial)
		number[F_PROMPT_TOKENS] = request->prompt_tokens;
	if ((known(request_cached_tokens(request)) || !known(number[F_CACHED_TOKENS])) &&
	    !is_partial)
		number[F_CACHED_TOKENS] = request->cached_tokens;
	if (split->record->outcome == OUTCOME_LOST) {
		number[F_OUTPUT_TOKENS] = UNKNOWN;
	} else if (known(request->output_tokens) && !is_partial) {
		number[F_OUTPUT_TOKENS] = request->output_tokens;
	} else if (!known(number[F_OUTPUT_TOKENS]) && split->streamed && request->all_chunks) {
		number[F_OUTPUT_TOKENS] = request->all_chunks;
		split->record->estimated[F_OUTPUT_TOKENS] = true;
	}
}

static bool is_fully_attributed(const struct job *job, enum phase phase)
{
	const struct gpu_time *gpu_time = job->gpu_time;

	if (gpu_time->is_dated_only)
		return false;
	if (phase == PHASE_DECODE)
		return (job->finish_reason || known(job->aborted_ns)) && !job->some_are_undated &&
		       saw_all_outputs(job) &&
		       gpu_time->steps_paid[phase] ==
			       gpu_time->steps_due[phase] + job->outputs - 1 &&
		       (job->outputs > 1 || known(gpu_time->prefilled_ns));
	if (phase == PHASE_SAMPLE)
		return known(gpu_time->prefilled_ns) && !gpu_time->prefilled_is_guess;
	return known(gpu_time->prefilled_ns) && known(gpu_time->started_ns) &&
	       gpu_time->steps_paid[phase] == gpu_time->steps_due[phase];
}

/* The choices of a request add up, so one that was not wholly seen makes the sum unknown. */
static void fill_gpu_time(const struct split *split, enum phase phase, enum field field)
{
	double sum_ns = 0;

	for (const struct job *job = split->job->group->jobs; job; job = job->next_in_group) {
		if (!job->gpu_time || !is_fully_attributed(job, phase))
			return;
		sum_ns += job->gpu_time->gpu_ns[phase];
		split->record->estimated[field] |=
			job->gpu_time->estimated[phase] ||
			(phase == PHASE_PREFILL && job_start_is_estimate(split->jobs, job));
	}
	split->record->number[field] = to_us((int64_t)sum_ns);
}

static void fill_gpu(const struct split *split)
{
	const struct gpu_time *gpu_time = split->job ? split->job->gpu_time : NULL;
	int64_t *number = split->record->number;
	bool *estimated = split->record->estimated;

	if (!gpu_time)
		return;
	fill_gpu_time(split, PHASE_PREFILL, F_GPU_PREFILL);
	fill_gpu_time(split, PHASE_SAMPLE, F_GPU_SAMPLE);
	fill_gpu_time(split, PHASE_DECODE, F_GPU_DECODE);
	if (!known(split->marks[PREFILLED]) || !is_fully_attributed(split->job, PHASE_PREFILL))
		return;
	number[F_PREFILL_IDLE] = number[F_PREFILL];
	move_time(split->record, F_PREFILL_IDLE, F_PREFILL_OTHERS, gpu_time->busy_ns);
	move_time(split->record, F_PREFILL_OTHERS, F_PREFILL_OWN, (int64_t)gpu_time->own_ns);
	estimated[F_PREFILL_OWN] = estimated[F_PREFILL_OTHERS] =
		gpu_time->estimated[PHASE_PREFILL] || estimated[F_PREFILL];
	estimated[F_PREFILL_IDLE] = estimated[F_PREFILL];
}

static void fill_pace(const struct split *split)
{
	const struct request *request = split->request;
	const struct job *job = split->job;
	struct record *record = split->record;
	bool is_ok = record->outcome == OUTCOME_OK;
	bool by_engine = job && job->outputs && saw_all_outputs(job) && is_ok;
	int64_t tokens = request->chunks,
		took_ns = elapsed(request->written_ns, request->last_chunk_ns);

	if (!split->streamed) {
		tokens = by_engine && !job->first_is_undated ? job->tokens : 0;
		took_ns = by_engine ? job->last.stamp_ns - job->first.stamp_ns : UNKNOWN;
	} else if (by_engine) {
		tokens = job->tokens - request->withheld_tokens;
		/* An end-of-sequence token counts but has no text, so the finish event is its. */
		if (job->last.seen_ns > request->last_chunk_ns)
			took_ns = elapsed(request->written_ns,
					  MAX(request->choice_finished_ns, request->last_chunk_ns));
		record->estimated[F_TPOT] = request->withheld_tokens || request->may_have_withheld;
	} else if (is_ok && known(request->output_tokens) &&
		   request->chunks == request->all_chunks) {
		tokens = request->output_tokens;
	} else {
		record->estimated[F_TPOT] = true;
	}
	/* If it all came in one event, there is no pace to measure. */
	if (tokens > 1 && took_ns >= 0 && (!split->streamed || request->chunks > 1))
		record->number[F_TPOT] = to_us(took_ns / (tokens - 1));
	if (split->streamed && record->outcome != OUTCOME_LOST)
		record->number[F_MAX_ITL] = to_us(request->max_gap_ns);
}

static void fill_waits(const struct split *split, int64_t now_ns)
{
	const struct request *request = split->request;
	struct record *record = split->record;
	int64_t *number = record->number, arrived = split->marks[ARRIVED];
	int64_t end_ns = known(request->left_ns) ? request->left_ns : request->ended_ns;

	number[F_FIRST_BYTE] = elapsed(arrived, to_us(request->first_byte_ns));
	if (split->streamed)
		number[F_FIRST_ANSWER] = elapsed(arrived, to_us(request->first_answer_ns));
	if (record->outcome == OUTCOME_LOST)
		return;
	/* A client that hangs up on the last event keeps the body from ever ending. */
	if (request_is_finished(request) && request->ending != ENDING_COMPLETE)
		end_ns = request->finished_ns;
	number[F_TOTAL] = elapsed(arrived, to_us(end_ns));
	if (record->outcome != OUTCOME_OK && !known(number[F_TTFT]))
		number[F_WAITED] = elapsed(arrived, to_us(known(end_ns) ? end_ns : now_ns));
	record->got_no_token =
		known(number[F_WAITED]) ||
		(record->outcome != OUTCOME_OK && !known(arrived) && !known(request->written_ns));
}

static void fill_description(const struct split *split)
{
	const struct request *request = split->request;
	const struct job *job = split->job;
	int64_t *number = split->record->number;
	const char **text = split->record->text;

	text[F_REQUEST_ID] = request->header_id;
	text[F_RESPONSE_ID] = request->response_id;
	text[F_ENGINE_REQUEST_ID] = job ? job->id : NULL;
	text[F_TRACE_ID] = request->trace_id;
	split->record->parent_id = request->parent_id;
	split->record->shared_id = request->header_id ?: request->body_id ?: request->trace_id;
	split->record->role = job ? job->role : 0;
	split->record->has_no_http = request_has_no_http(request);
	split->record->is_from_loopback =
		request->peer ?
			starts_with(request->peer, "127.") || starts_with(request->peer, "[::1]") :
			!request->tcp && !request_has_no_http(request);
	text[F_ROLE] = role_words[split->record->role];
	text[F_PEER] = request->peer;
	text[F_PATH] = request->path;
	text[F_MODEL] = request->model;
	text[F_FINISH_REASON] = request->finish_reason;
	text[F_ADAPTER] = job ? job->adapter : NULL;
	if (!request->finish_reason && job && job->finish_reason && *job->finish_reason &&
	    !request->is_misread)
		text[F_FINISH_REASON] = job->finish_reason;
	text[F_OUTCOME] = outcome_names[split->record->outcome];
	text[F_JOIN] = join_names[request->join];
	number[F_PID] = request->front_end->pid;
	number[F_DP_RANK] = job ? job->rank : UNKNOWN;
	number[F_STREAM] = request->stream;
	number[F_REQUEST_BYTES] = request->bytes;
	number[F_HTTP_STATUS] = request->status;
	number[F_EVENTS_LOST] = request->ending == ENDING_LOST || request->may_have_had_http ||
				request->channel_losses != request->front_end->channel_losses;
}

/* A client sees nothing of what lies between its first byte and the token's arrival. */
static void fill_client(const struct split *split)
{
	const struct request *request = split->request;
	int64_t *number = split->record->number, set_up = UNKNOWN;

	number[F_TTFT] = number[F_UNATTRIBUTED] =
		elapsed(split->marks[ARRIVED], split->marks[WRITTEN]);
	if (known(number[F_TTFT]))
		number[F_CLIENT_DELAY] =
			MIN(elapsed(to_us(request->transmitted_ns), split->marks[WRITTEN]),
			    number[F_TTFT]);
	split->record->estimated[F_TTFT] = split->record->estimated[F_PLANNED_TTFT] =
		request->was_stalled;
	number[F_ASKED_PROMPT_TOKENS] = request->asked_prompt_tokens;
	add_known(&set_up, number[F_DNS] = elapsed(0, to_us(request->dns_ns)));
	add_known(&set_up, number[F_CONNECT] = elapsed(0, to_us(request->connect_ns)));
	add_known(&set_up, number[F_TLS] = elapsed(0, to_us(request->tls_ns)));
	number[F_BACKLOG] =
		elapsed(MAX(set_up, 0), elapsed(to_us(request->planned_ns), split->marks[ARRIVED]));
	number[F_PLANNED_TTFT] = elapsed(to_us(request->planned_ns), split->marks[WRITTEN]);
}

void request_split(const struct request *request, struct jobs *jobs, int64_t now_ns,
		   struct record *record, struct request_context *context)
{
	bool streamed = request->stream == 1;
	struct split split = {
		.request = request,
		.jobs = jobs,
		.record = record,
		.streamed = streamed,
		.marks = { request_start_ns(request), request->received_ns, request->read_ns,
			   UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN,
			   streamed ? request->written_ns : UNKNOWN,
			   streamed ? request->transmitted_ns : UNKNOWN },
	};

	if (request->group && !request_has_unmatched_choices(request))
		split.job = group_job(request->group, streamed ? request->choice : UNKNOWN);
	record->outcome = outcome_of(request, split.job);
	if (split.job)
		place_engine_marks(&split, jobs);
	if (request_has_no_http(request)) {
		split.marks[ARRIVED] = split.marks[SUBMITTED];
		split.marks[READ] = UNKNOWN;
	}

	/* A reply that is not streamed shows no first token, so the engine's stands for it. */
	bool in_time = !known(request->left_ns) || split.marks[SAMPLED] <= request->left_ns;
	enum mark last =
		!streamed && in_time && record->outcome != OUTCOME_ERROR ? SAMPLED : WRITTEN;

	put_in_order(split.marks, last);
	set_context(&split, jobs, context);
	fill_description(&split);
	if (request->is_client) {
		fill_client(&split);
	} else {
		fill_parts(&split, context);
		fill_gpu(&split);
		fill_ttft(&split, last);
	}
	fill_waits(&split, now_ns);
	fill_counts(&split);
	fill_pace(&split);
	for (enum field field = 0; field < FIELDS; field++)
		record->estimated[field] &= known(record->number[field]);
}
