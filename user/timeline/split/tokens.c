/* Fills in a record's token counts, and the time between its tokens. */
#include "timeline/split/internal.h"

/* Each prompt counts once, as in the reply's usage, and the outputs of all choices add up. */
static void count_engine_tokens(const struct request *request, int64_t *number)
{
	bool whole = true, outputs_lag = request_traits(request)->delays_unstreamed_outputs &&
					 request->stream != 1;

	for (const struct job *job = request->join.group->jobs; job; job = job->next_in_group) {
		whole &= job_saw_all_outputs(job) &&
			 (job->outputs || !known(request->written_ns)) &&
			 (job->finish_reason || !outputs_lag);
		add_known(&number[F_OUTPUT_TOKENS], job->tokens);
		if (job->mark_count)
			add_known(&number[F_PREEMPTIONS], job->preemptions);
		if (job->sample || request->check.prompt_is_misread)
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

void split_fill_counts(const struct split *split)
{
	const struct request *request = split->request;
	int64_t *number = split->record->number;
	bool is_partial = request_has_unseen_choices(request);

	if (request->join.group && !is_partial && !request_has_unmatched_choices(request))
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

void split_fill_pace(const struct split *split)
{
	const struct request *request = split->request;
	const struct job *job = split->job;
	struct record *record = split->record;
	bool is_ok = record->outcome == OUTCOME_OK;
	bool by_engine = job && job->outputs && job_saw_all_outputs(job) && is_ok;
	int64_t tokens = request->chunks,
		took_ns = elapsed(request->written_ns, request->last_chunk_ns);

	if (!split->streamed) {
		tokens = by_engine && !job->first_is_undated ? job->tokens : 0;
		took_ns = by_engine ? job->last.stamp_ns - job->first.stamp_ns : UNKNOWN;
	} else if (by_engine) {
		tokens = job->tokens - request->withheld.tokens;
		/* An end-of-sequence token has no text, so the finish event gives its time. */
		if (job->last.seen_ns > request->last_chunk_ns)
			took_ns = elapsed(request->written_ns,
					  MAX(request->choice_finished_ns, request->last_chunk_ns));
		record->estimated[F_TPOT] =
			request->withheld.tokens || request->withheld.is_possible;
	} else if (is_ok && known(request->output_tokens) &&
		   request->chunks == request->all_chunks) {
		tokens = request->output_tokens;
	} else {
		record->estimated[F_TPOT] = true;
	}
	/* If all the tokens came in one event, there is no time between them to measure. */
	if (tokens > 1 && took_ns >= 0 && (!split->streamed || request->chunks > 1))
		record->number[F_TPOT] = to_us(took_ns / (tokens - 1));
	if (!split->streamed || record->outcome == OUTCOME_LOST)
		return;
	record->number[F_MAX_ITL] = to_us(request->max_gap_ns);
	record->number[F_STALLED] = to_us(gaps_stalled_ns(&request->gaps));
}
