/* Fills in a record's outcome and description, and calls the other files for its figures. */
#include "timeline/split/split.h"

#include "base/text.h"
#include "timeline/split/deferral.h"
#include "timeline/split/internal.h"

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

static void set_context(const struct split *split, const struct jobs *jobs,
			struct request_context *context)
{
	*context = (struct request_context){
		.jobs = jobs,
		.job = split->job,
		.rank = split->job ? split->job->rank : UNKNOWN,
		.shift_ns = split->shift_ns,
		.deferred_from_ns = UNKNOWN,
		.deferred_until_ns = UNKNOWN,
		.others_preparing = MAX(split->request->others_preparing,
					split->job ? split->job->others_preparing : 0),
		.least_stall_ns = gaps_least_stall_ns(&split->request->gaps),
		.front_end_active_ns = MAX(split->request->front_end->activity.active_ns,
					   split->job ? split->job->aborted_ns : UNKNOWN),
		.withheld_ns = split->request->withheld.ns,
		.thread = split->request->thread,
		.first_read_ns = split->request->first_read_ns,
		.has_own_thread = request_traits(split->request)->joins_by_thread,
		.held_by_nagle = split->request->held_by_nagle,
		.shows_submissions = split->request->front_end->runs_jobs,
	};
	for (enum mark mark = 0; mark < MARKS; mark++)
		context->marks[mark] =
			known(split->marks[mark]) ? split->marks[mark] * NS_PER_US : UNKNOWN;
	if (known(context->marks[SAMPLED]) && !known(context->marks[STARTED]) &&
	    split->job->start.is_presumed)
		context->marks[STARTED] = MAX(
			MIN(split->job->start.stamp_ns + split->shift_ns, context->marks[SAMPLED]),
			context->marks[SUBMITTED]);
	context_find_deferral(context);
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
	split->record->shared_id = job && job->shared_id ? job->shared_id :
				   request->header_id	 ?:
				   request->body_id	 ?:
							   request->trace_id;
	split->record->role = job ? job->role : 0;
	split->record->port = request->port;
	split->record->has_no_http = request_has_no_http(request);
	split->record->is_from_loopback =
		request->peer ?
			starts_with(request->peer, "127.") || starts_with(request->peer, "[::1]") :
			!request->tcp && !request_has_no_http(request);
	text[F_ROLE] = serving_role_names[split->record->role];
	text[F_PEER] = request->peer;
	text[F_TENANT] = request->tenant;
	text[F_PATH] = request->path;
	text[F_MODEL] = request->model;
	text[F_FINISH_REASON] = request->finish_reason;
	text[F_ADAPTER] = job ? job->adapter : NULL;
	if (!request->finish_reason && job && job->finish_reason && *job->finish_reason &&
	    !request->check.is_misread)
		text[F_FINISH_REASON] = job->finish_reason;
	text[F_OUTCOME] = outcome_names[split->record->outcome];
	text[F_JOIN] = join_names[request->join.how];
	number[F_PID] = request->front_end->pid;
	number[F_DP_RANK] = job ? job->rank : UNKNOWN;
	number[F_STREAM] = request->stream;
	number[F_REQUEST_BYTES] = request->bytes;
	number[F_HTTP_STATUS] = request->status;
	number[F_EVENTS_LOST] = request->ending == ENDING_LOST || request->may_have_had_http ||
				request->half_was_lost || request_spans_channel_loss(request);
}

static void fill_forwarding(const struct split *split)
{
	const struct cache_history *history = &split->jobs->cache;
	struct forwarding *forwarding = &split->record->forwarding;

	*forwarding = split->request->forwarding;
	if (!forwarding->final_call)
		return;
	split->record->number[F_ATTEMPTS] = forwarding->attempts;
	split->record->estimated[F_ATTEMPTS] = forwarding->retries_are_inferred;

	const struct past_prompt *prompt =
					 cache_history_find(history, split->request->prompt_number),
				 *parent = prompt ? cache_history_find(history,
								       prompt->match.parent) :
						    NULL;

	if (!parent || prompt->match.length <= 0 || prompt->match.is_partial == 1)
		return;
	forwarding->parent = parent->exchange;
	forwarding->shared_share = (double)prompt->match.shared / (double)prompt->match.length;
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
	};

	if (request->join.group && !request_has_unmatched_choices(request))
		split.job = group_job(request->join.group, streamed ? request->choice : UNKNOWN);
	record->outcome = outcome_of(request, split.job);
	split_place_marks(&split, jobs);
	set_context(&split, jobs, context);
	fill_description(&split);
	fill_forwarding(&split);
	if (request->is_client) {
		split_fill_client(&split);
	} else {
		split_fill_parts(&split, context);
		split_fill_gpu(&split);
		split_fill_ttft(&split);
	}
	split_fill_waits(&split, now_ns);
	split_fill_counts(&split);
	split_fill_pace(&split);
	split_fill_cache(&split, jobs);
	for (enum field field = 0; field < FIELDS; field++)
		record->estimated[field] &= known(record->number[field]);
}
