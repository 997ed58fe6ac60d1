/* Fills in a record's TTFT, its parts and its other durations: steps 3 to 5 of split.h. */
#include "timeline/parts.h"
#include "timeline/split/internal.h"

void split_fill_parts(const struct split *split, const struct request_context *context)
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
	move_time(record, F_POSTPROCESS, F_WITHHELD, request->withheld.ns);
	if (known(context->deferred_from_ns)) {
		move_time(record, F_ENGINE_WAIT, F_DEFERRED,
			  context->deferred_until_ns - context->deferred_from_ns);
		record->text[F_DEFERRED_REASON] = deferral_names[context->deferral];
	}
	if (split->job)
		move_time(record, F_PREFILL, F_ENGINE_WAIT, split->job->start.preempted_ns);

	estimated[F_RTT] = true;
	estimated[F_FIRST_SAMPLE] = !has_prefilled || split->prefilled_is_guess;
	estimated[F_WITHHELD] = number[F_WITHHELD] > 0;
	estimated[F_POSTPROCESS] =
		estimated[F_WITHHELD] || request->withheld.is_possible || split->foreign_clock;
	estimated[F_ENGINE_WAIT] = split->foreign_clock || split->start_is_guess;
	estimated[F_PREFILL] = estimated[F_FIRST_SAMPLE] || estimated[F_ENGINE_WAIT];
	for (const struct ttft_part *row = split_rows; row < split_rows + SPLIT_ROWS; row++) {
		if (row->field == row->component || !known(number[row->field]))
			continue;
		add_known(&number[row->component], number[row->field]);
		estimated[row->component] |= estimated[row->field];
	}
	/* The boundary between these two is an estimate, but their sum is not. */
	estimated[F_DEFERRED] = known(number[F_DEFERRED]);
	estimated[F_ENGINE_WAIT] |= estimated[F_DEFERRED];
}

void split_fill_ttft(const struct split *split)
{
	int64_t *number = split->record->number;
	bool *estimated = split->record->estimated;

	number[F_TTFT] = number[F_SERVER_TTFT] =
		elapsed(split->marks[ARRIVED], split->marks[split->last]);
	if (!known(number[F_TTFT]))
		return;
	add_known(&number[F_TTFT], number[F_TRANSMIT]);
	add_known(&number[F_TTFT], number[F_RTT]);
	estimated[F_SERVER_TTFT] =
		!split->request->tcp || (split->last == SAMPLED && split->foreign_clock);
	estimated[F_TTFT] = estimated[F_SERVER_TTFT] || split->streamed;
	number[F_UNATTRIBUTED] = number[F_TTFT];
	for (const struct ttft_part *row = split_rows; row < split_rows + SPLIT_ROWS; row++)
		if (row->field == row->component && row->field != F_UNATTRIBUTED)
			number[F_UNATTRIBUTED] -= MAX(number[row->field], 0);
}

/* A client sees nothing between sending its first byte and getting the first token. */
void split_fill_client(const struct split *split)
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

void split_fill_waits(const struct split *split, int64_t now_ns)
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
