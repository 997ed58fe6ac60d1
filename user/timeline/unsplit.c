/* Finds the first missing piece of evidence that kept a record from being split. */
#include "timeline/unsplit.h"

#include <inttypes.h>
#include <stdio.h>

#include "timeline/join/by_tokens.h"
#include "timeline/run.h"

/* clang-format off */
const struct unsplit_info unsplit_reasons[UNSPLIT_REASONS] = {
	[UNSPLIT_NO_TOKEN] = { "no_token", "the engine was not seen to make a token" },
	[UNSPLIT_UNKNOWN_ENGINE] = { "unknown_engine", "no engine that ttft knows was found in this server" },
	[UNSPLIT_PROXIED] = { "proxied", "this process only passes requests on to another that runs the engine" },
	[UNSPLIT_CHANNEL_UNREAD] = { "link_unread", "the engine's messages were not seen, or not understood" },
	[UNSPLIT_MISREAD] = { "misread", "what ttft read of the engine disagrees with the replies" },
	[UNSPLIT_NOT_PROBED] = { "not_probed", "the engine's functions were not probed, or did not show the request" },
	[UNSPLIT_NO_MARKS] = { "no_marks", "the engine did not say when it scheduled the request" },
	[UNSPLIT_BAD_STAMPS] = { "bad_stamps", "the engine's timestamps do not fit the request's own times" },
	[UNSPLIT_EVENTS_LOST] = { "events_lost", "events were lost before the first token" },
	[UNSPLIT_AMBIGUOUS] = { "ambiguous_join", "several engine requests fit; give each request its own X-Request-Id" },
	[UNSPLIT_NO_MATCH] = { "no_match", "no engine request has the same id or fits the reply's tokens" },
	[UNSPLIT_REUSED_ID] = { "reused_id", "another request ran under the same id at the same time" },
	[UNSPLIT_SEVERAL_CHOICES] = { "several_choices", "the engine does not show which of its requests gave each choice or beam" },
};
/* clang-format on */

/* The front end that runs the engine, if this one only passes requests on. Otherwise NULL. */
static const struct front_end *proxied_to(const struct front_end *front_end,
					  const struct jobs *jobs)
{
	if (front_end->runs_jobs)
		return NULL;
	for (const struct front_end *other = jobs->front_ends.all; other; other = other->hh.next)
		if (other->has_outputs)
			return other;
	return NULL;
}

static void warn_if_recorded_twice(struct run *run, const struct front_end *engine_front_end)
{
	char pid[24];

	if (engine_front_end->serves)
		return;
	snprintf(pid, sizeof(pid), "%" PRId64, engine_front_end->pid);
	warnings_add_about(&run->warnings, WARNING_TWO_RECORDS, pid);
}

static enum unsplit_reason without_job(const struct request *request, const struct record *record,
				       const struct engine_traits *traits, const struct run *run)
{
	bool has_outputs = request->front_end->has_outputs;

	if (!has_outputs && warnings_has(&run->warnings, WARNING_CHANNEL_UNKNOWN))
		return UNSPLIT_CHANNEL_UNREAD;
	if (record->number[F_EVENTS_LOST] || (!has_outputs && run->events_lost))
		return UNSPLIT_EVENTS_LOST;
	if (traits->job_source == FROM_UPROBES)
		return UNSPLIT_NOT_PROBED;
	if (!has_outputs)
		return UNSPLIT_CHANNEL_UNREAD;
	if (request->join.how == JOIN_AMBIGUOUS)
		return UNSPLIT_AMBIGUOUS;
	return run->events_lost ? UNSPLIT_EVENTS_LOST : UNSPLIT_NO_MATCH;
}

static enum unsplit_reason without_mark(const struct request *request, const struct jobs *jobs,
					const struct engine_traits *traits)
{
	if (traits->mark_source == FROM_UPROBES)
		return UNSPLIT_NOT_PROBED;
	/* Steps have come, so the option that turns off both marks and steps is not to blame. */
	if (traits->marks_come_with_steps && jobs->steps.rank_count)
		return request->front_end->sends_marks ? UNSPLIT_EVENTS_LOST :
							 UNSPLIT_CHANNEL_UNREAD;
	return UNSPLIT_NO_MARKS;
}

static enum unsplit_reason reason_of(const struct request *request, const struct record *record,
				     const struct engine *engine, const struct jobs *jobs,
				     const struct run *run)
{
	const struct job *job = record->context->job;

	if (request->is_client || known(record->number[F_PREFILL]))
		return UNSPLIT_NOT;
	if (!request_had_token(request) && !(job && job->outputs))
		return record->outcome == OUTCOME_LOST ? UNSPLIT_EVENTS_LOST : UNSPLIT_NO_TOKEN;
	if (!engine->name)
		return UNSPLIT_UNKNOWN_ENGINE;
	if (proxied_to(request->front_end, jobs))
		return UNSPLIT_PROXIED;
	if (request->check.is_misread)
		return UNSPLIT_MISREAD;
	if (request_has_unmatched_choices(request) || (!job && request->join.group))
		return UNSPLIT_SEVERAL_CHOICES;
	if (job && job->has_duplicate_id)
		return UNSPLIT_REUSED_ID;
	if (!job || !job->outputs)
		return without_job(request, record, &engine->traits, run);
	if (job->missed_first)
		return UNSPLIT_EVENTS_LOST;
	return known(job_mark_ns(job, MARK_SCHEDULED)) && !job->first_is_undated ?
		       UNSPLIT_BAD_STAMPS :
		       without_mark(request, jobs, &engine->traits);
}

/* Whether the engine channel should have given the counts of the prompt's tokens, and did not. */
static bool lacks_counts(const struct request *request, const struct job *job)
{
	return request->check.prompt_is_misread ||
	       (request_traits(request)->counts_prompt_tokens && job && job->outputs &&
		!job->missed_first && (!known(job->prompt_tokens) || !known(job->cached_tokens)));
}

void unsplit_explain(struct record *record, const struct request *request, const struct jobs *jobs,
		     struct run *run)
{
	/* This is the server's engine even if the front end's channel was never recognised. */
	const struct engine *engine = engine_or_default(record->text[F_ENGINE]);
	bool has_channel = engine->traits.job_source == FROM_CHANNEL;
	enum unsplit_reason reason = reason_of(request, record, engine, jobs, run);

	record->unsplit_reason = reason;
	record->text[F_UNSPLIT_REASON] = unsplit_reasons[reason].name;
	if (!has_channel && request->front_end->reading.is_misread)
		warnings_add(&run->warnings, WARNING_PROBE_WRONG);
	if (!engine->name || !has_channel || record->outcome != OUTCOME_OK)
		return;
	if (reason == UNSPLIT_PROXIED)
		warn_if_recorded_twice(run, proxied_to(request->front_end, jobs));
	else if (reason == UNSPLIT_MISREAD)
		run_warn_of_channel(run, WARNING_CHANNEL_MISREAD);
	else if (reason == UNSPLIT_CHANNEL_UNREAD)
		run_warn_of_channel(run, WARNING_CHANNEL_UNKNOWN);
	else if (reason == UNSPLIT_NO_MARKS && !request->front_end->sends_marks &&
		 engine->marks_hint)
		warnings_add_about(&run->warnings, WARNING_NO_MARKS, engine->marks_hint);
	else if (lacks_counts(request, record->context->job))
		run_warn_of_channel(run, WARNING_CHANNEL_PARTLY_READ);
}
