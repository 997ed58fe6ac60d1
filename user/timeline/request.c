/* Gathers the events of one HTTP exchange into its request. */
#include "timeline/request.h"

#include <stdlib.h>

#include "base/text.h"
#include "timeline/cache/uses.h"

const char *const serving_role_names[SERVING_ROLES] = { NULL, "both", "prefill", "decode" };

struct request *request_new(const struct event *event, struct front_end *front_end)
{
	struct request *request = xzalloc(sizeof(*request));

	*request = (struct request){
		.exchange = event->exchange,
		.front_end = front_end,
		.peer = xstrdup(event->request.peer),
		.path = xstrdup(event->request.path),
		.header_id = xstrdup(event->request.request_id),
		.trace_id = xstrdup(event->request.trace_id),
		.parent_id = xstrdup(event->request.parent_id),
		.tenant = xstrdup(event->request.tenant),
		.port = MAX(event->request.port, 0),
		.tcp = event->request.tcp == 1,
		.is_client = event->request.is_client == 1,
		.header_id_is_used = engines_use_id_header(event->request.path),
		.seen_ns = event->time_ns,
		.first_read_ns = event->request.first_read_ns,
		.arrived_ns = event->request.arrived_ns,
		.channel_losses = front_end->channel_losses,
		.withheld = NOTHING_WITHHELD,
	};
	request->stream = request->bytes = request->status = request->ending = UNKNOWN;
	request->prompt_tokens = request->cached_tokens = request->output_tokens = UNKNOWN;
	request->received_ns = request->read_ns = request->first_byte_ns = UNKNOWN;
	request->written_ns = request->first_answer_ns = UNKNOWN;
	request->transmitted_ns = request->rtt_ns = request->left_ns = request->ended_ns = UNKNOWN;
	request->choice = request->max_gap_ns = request->choice_finished_ns = UNKNOWN;
	request->thread = request->prompt_ns = UNKNOWN;
	request->planned_ns = request->dns_ns = request->connect_ns = request->tls_ns = UNKNOWN;
	request->asked_prompt_tokens = UNKNOWN;
	return request;
}

void request_free(struct request *request)
{
	char *const strings[] = { request->peer,	request->path,		request->header_id,
				  request->body_id,	request->trace_id,	request->model,
				  request->response_id, request->finish_reason, request->parent_id,
				  request->tenant };

	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		free(strings[i]);
	free(request);
}

int64_t request_start_ns(const struct request *request)
{
	/* A unix socket shows no arrival. On TCP, a missing arrival was before the trace began. */
	return request->tcp ? request->arrived_ns : request->first_read_ns;
}

bool request_has_unseen_choices(const struct request *request)
{
	return request->choices_seen > 1 &&
	       (known(request->prompt_ns) || request_traits(request)->shows_one_choice);
}

bool request_has_unmatched_choices(const struct request *request)
{
	return (request->join.group && request->join.group->choices_are_unmatched) ||
	       (request->choices_seen > 1 && request_traits(request)->choices_have_own_keys);
}

bool request_uses_responses_api(const struct request *request)
{
	return request->path && ends_with(request->path, "/responses");
}

int64_t request_cached_tokens(const struct request *request)
{
	/*
	 * The Responses API must give a number, so 0 can mean that the server does not count them.
	 */
	return request_uses_responses_api(request) && !request->cached_tokens ?
		       UNKNOWN :
		       request->cached_tokens;
}

static uint64_t choice_bit(int64_t choice)
{
	return UINT64_C(1) << (choice & 63);
}

static void take_chunk(struct request *request, const struct event *event, struct jobs *jobs)
{
	int64_t now_ns = event->time_ns;
	bool is_first = !known(request->written_ns);

	request->choices_seen |= choice_bit(event->chunk.choice);
	if (event->chunk.content == CONTENT_NONE) {
		if (is_first)
			withheld_take_preamble(request, now_ns, jobs);
		return;
	}
	if (is_first) {
		request->written_ns = now_ns;
		request->choice = event->chunk.choice;
		request->awaits_transmit = !request->is_client;
		join_at_first_token(request, jobs);
		cache_use_start_request(jobs, request);
	}
	if (event->chunk.content == CONTENT_ANSWER && !known(request->first_answer_ns))
		request->first_answer_ns = now_ns;
	request->all_chunks++;
	if (event->chunk.choice != request->choice)
		return;
	if (request->chunks++) {
		request->max_gap_ns = MAX(request->max_gap_ns, now_ns - request->last_chunk_ns);
		gaps_add(&request->gaps, now_ns - request->last_chunk_ns);
	}
	request->last_chunk_ns = now_ns;
	withheld_take_token(request, is_first);
}

static void take_finish(struct request *request, const struct event *event)
{
	int64_t choice = event->finish.choice;

	if (known(choice))
		request->choices_finished |= choice_bit(choice);
	request->done |= !known(choice);
	request->finished_ns = event->time_ns;
	if (!event->finish.reason || (known(request->choice) && choice != request->choice))
		return;
	replace_string(&request->finish_reason, event->finish.reason);
	request->choice_finished_ns = event->time_ns;
}

bool request_is_finished(const struct request *request)
{
	int choices = 0;

	/*
	 * One choice can finish before another has begun, and only the jobs show how many there
	 * are.
	 */
	for (const struct job *job = request->join.group ? request->join.group->jobs : NULL; job;
	     job = job->next_in_group)
		choices++;
	return request->done ||
	       (request->choices_finished &&
		!(request->choices_seen & ~request->choices_finished) &&
		__builtin_popcountll(request->choices_finished) >= MIN(choices, 64));
}

static void update(int64_t *value, int64_t newer)
{
	if (known(newer))
		*value = newer;
}

void request_take(struct request *request, const struct event *event, struct jobs *jobs)
{
	/* What the server writes after the client has left reaches no one. */
	bool client_is_there = !known(request->left_ns);

	switch (event->kind) {
	case EVENT_READ:
		if (known(request->read_ns))
			break;
		request->read_ns = event->time_ns;
		request->received_ns = event->read.received_ns;
		request->held_back_ns = event->read.held_back_ns;
		request->thread = event->read.thread;
		request->others_preparing = request->front_end->cohorts.unsubmitted;
		request->bytes = event->read.bytes;
		request->repeated_bytes = MAX(event->read.repeated_bytes, 0);
		request->stream = event->read.stream;
		replace_string(&request->model, event->read.model);
		replace_string(&request->body_id, event->read.request_id);
		if (event->read.tenant)
			replace_string(&request->tenant, event->read.tenant);
		if (!request->is_client)
			join_on_read(request, jobs);
		break;
	case EVENT_BODY_PROMPT:
		if (!request->prompt_number)
			request->prompt_number = cache_history_add(
				&jobs->cache, &event->prompt.match, request->port);
		break;
	case EVENT_REPLY:
		request->status = event->reply.status;
		update(&request->stream, event->reply.stream);
		if (client_is_there)
			request->first_byte_ns = event->reply.first_byte_ns;
		break;
	case EVENT_IDENTITY:
		replace_string(&request->response_id, event->identity.response_id);
		if (!request->model)
			request->model = xstrdup(event->identity.model);
		break;
	case EVENT_CHUNK:
		if (client_is_there)
			take_chunk(request, event, jobs);
		break;
	case EVENT_TRANSMITTED:
		request->awaits_transmit = false;
		request->transmitted_ns = event->transmitted.sent_ns;
		request->rtt_ns = event->transmitted.rtt_ns;
		request->held_by_nagle = event->transmitted.by_nagle == 1;
		break;
	case EVENT_USAGE:
		update(&request->prompt_tokens, event->usage.prompt_tokens);
		update(&request->cached_tokens, event->usage.cached_tokens);
		update(&request->output_tokens, event->usage.output_tokens);
		update(&request->prompt_ns, event->usage.prompt_ns);
		break;
	case EVENT_FINISH:
		if (client_is_there)
			take_finish(request, event);
		break;
	case EVENT_ERROR:
		request->failed |= client_is_there;
		break;
	case EVENT_LEFT:
		/* Clients may hang up on the last event, before the body's formal end. */
		if (client_is_there && !request_is_finished(request) && !request->failed &&
		    !known(request->ended_ns))
			request->left_ns =
				known(event->left.left_ns) ? event->left.left_ns : event->time_ns;
		join_on_left(request, jobs);
		break;
	case EVENT_SET_UP:
		request->planned_ns = event->set_up.planned_ns;
		request->dns_ns = event->set_up.dns_ns;
		request->connect_ns = event->set_up.connect_ns;
		request->tls_ns = event->set_up.tls_ns;
		request->asked_prompt_tokens = event->set_up.asked_prompt_tokens;
		break;
	case EVENT_STALLED:
		request->was_stalled |= !known(request->written_ns);
		break;
	case EVENT_END:
		request->ended_ns = event->end.ended_ns > 0 ? event->end.ended_ns : event->time_ns;
		request->ending = event->end.ending;
		if (request->join.group || request->stream == 1)
			cache_use_end_request(jobs, request);
		break;
	default:
		break;
	}
}
