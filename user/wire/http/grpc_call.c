/* Turns the messages of one gRPC call into the events of its exchange. */
#include "wire/http/grpc_call.h"

#include <string.h>

#include "base/table.h"
#include "wire/codec/grpc.h"

/* How many formats a first response is tried in. */
#define MAX_FORMATS 2

/* Reads the responses in one format. */
struct response_reader {
	struct grpc grpc;
	struct grpc_response response;
};

struct grpc_call {
	struct exchange *exchange;
	struct head *head;
	struct grpc requests;
	struct grpc_request request;
	bool has_request; /* it has been read, or could not be */

	struct response_reader readers[MAX_FORMATS]; /* one that is ruled out has no format */
	bool has_response, has_prompt_tokens, is_unreadable;
	int64_t stream, http_status, grpc_status, first_byte_ns;
	int64_t new_tokens, totals;	      /* each summed over the responses */
	uint64_t choices_seen, choices_ended; /* a bit for each */
	UT_hash_handle hh; /* in the connection's grpc_calls, once it is a generation with an id */
};

static struct share *share_of(const struct grpc_call *call)
{
	return &call->exchange->connection->socket->share;
}

/* An abort can name many calls, so each id is acted on as it passes. */
static void take_aborted_id(void *context, const struct protobuf_field *field)
{
	const struct exchange *abort = ((struct grpc_call *)context)->exchange;
	struct grpc_call *call;

	if (field->path != GRPC_ID_FIELD)
		return;
	HASH_FIND_STR(abort->connection->grpc_calls, field->bytes, call);
	if (call)
		exchange_left(call->exchange, earliest_time_ns(abort->first));
}

struct grpc_call *grpc_call_new(struct exchange *exchange, struct head *head,
				const struct grpc_method *method)
{
	static const struct protobuf_handler abort_handler = { .take = take_aborted_id };
	struct grpc_call *call =
		share_allocate(&exchange->connection->socket->share, sizeof(*call));

	call->exchange = exchange;
	call->head = head;
	call->request.method = method;
	call->requests.share = share_of(call);
	call->requests.protobuf =
		method && !method->response ?
			(struct protobuf){ &abort_handler, call } :
			(struct protobuf){ &grpc_request_handler, &call->request };
	call->stream = call->http_status = call->grpc_status = call->first_byte_ns = UNKNOWN;
	return call;
}

static void add_format(struct grpc_call *call, const struct response_format *format)
{
	for (struct response_reader *reader = call->readers; reader < call->readers + MAX_FORMATS;
	     reader++) {
		if (!reader->response.format) {
			reader->response = grpc_response_new(format);
			reader->grpc.protobuf =
				(struct protobuf){ &grpc_response_handler, &reader->response };
			reader->grpc.share = share_of(call);
		}
		if (reader->response.format == format)
			return;
	}
}

/* Notes each method that the request may be of, and returns whether there is any. */
static bool find_methods(struct grpc_call *call)
{
	grpc_method_list *list = call->exchange->connection->socket->grpc_methods;
	const struct grpc_request *request = &call->request;
	const struct grpc_method *method;
	bool is_found = false;

	for (size_t i = 0; list && (method = list(i)); i++) {
		if (!method->response || (request->method ? method != request->method :
							    !grpc_request_fits(request, method)))
			continue;

		int64_t stream = grpc_request_streams(request, method);

		call->stream = !is_found || stream == call->stream ? stream : UNKNOWN;
		add_format(call, method->response);
		is_found = true;
	}
	return is_found;
}

static void take_request(struct grpc_call *call, const char *end)
{
	struct exchange *exchange = call->exchange;
	const struct grpc_request *request = &call->request;
	const char *id = *request->id ? request->id : NULL;

	if (!find_methods(call))
		return;
	exchange_begin(exchange, call->head, request->method ? request->method->path : NULL, NULL);
	exchange->read.read.model = *request->model ? request->model : NULL;
	exchange->read.read.request_id = id;
	exchange->read.read.stream = call->stream;
	exchange->read.read.bytes = call->requests.length;
	exchange_request_end(exchange, end);
	if (!id)
		return;
	/* The responses belong to this id, whether or not they repeat it. */
	exchange_send(exchange, (struct event){ EVENT_IDENTITY, .identity = { id } });
	HASH_ADD_STR(exchange->connection->grpc_calls, request.id, call);
}

void grpc_call_request_bytes(struct grpc_call *call, const char *at, size_t size)
{
	if (call->has_request)
		return;

	enum grpc_step step = grpc_read(&call->requests, &at, at + size);

	call->has_request = step != GRPC_WANTS_MORE;
	if (step == GRPC_MESSAGE)
		take_request(call, at);
}

static void send_reply(const struct grpc_call *call)
{
	exchange_send(call->exchange,
		      (struct event){ EVENT_REPLY, .reply = { call->http_status, call->stream,
							      call->first_byte_ns } });
}

void grpc_call_reply_head(struct grpc_call *call, const struct head *head, int64_t began_ns)
{
	call->grpc_status = head_number(head, HEADER_GRPC_STATUS);
	if (!known(call->first_byte_ns)) {
		call->first_byte_ns = began_ns;
		call->http_status = head_number(head, HEADER_STATUS);
		send_reply(call);
	}
	if (call->grpc_status > 0)
		exchange_send(call->exchange, (struct event){ EVENT_ERROR });
}

static void send_usage(const struct grpc_call *call, int64_t prompt_tokens, int64_t cached_tokens,
		       int64_t output_tokens)
{
	exchange_send(call->exchange,
		      (struct event){ EVENT_USAGE, .usage = { prompt_tokens, cached_tokens,
							      output_tokens, UNKNOWN } });
}

static void take_output(struct grpc_call *call, const struct grpc_response *response)
{
	struct exchange *exchange = call->exchange;
	const char *reason = response->finish_reason;
	uint64_t choice_bit = UINT64_C(1) << (response->choice & 63);
	/* The response that ends a choice has new tokens only if none came before it. */
	bool has_token =
		response->new_tokens || (response->total > 0 && !(call->choices_seen & choice_bit));

	if (!has_token && !reason)
		return;
	call->choices_seen |= choice_bit;
	call->new_tokens += response->new_tokens;
	exchange_send(exchange,
		      (struct event){ EVENT_CHUNK,
				      .chunk = { response->choice,
						 has_token ? CONTENT_ANSWER : CONTENT_NONE } });
	if (!reason)
		return;
	call->choices_ended |= choice_bit;
	call->totals += MAX(response->total, 0);
	if (!strcmp(reason, "error"))
		exchange_send(exchange, (struct event){ EVENT_ERROR });
	exchange_send(exchange,
		      (struct event){ EVENT_FINISH, .finish = { response->choice, reason } });
}

static void take_response(struct grpc_call *call, const struct grpc_response *response,
			  const char *end)
{
	/* A stream's first response never ends a choice. */
	if (!known(call->stream)) {
		call->stream = !response->finish_reason;
		send_reply(call);
	}
	if (known(response->prompt_tokens) && !call->has_prompt_tokens)
		send_usage(call, response->prompt_tokens, response->cached_tokens, UNKNOWN);
	else if (known(response->cached_tokens) && !response->format->omits_zero_cached)
		send_usage(call, UNKNOWN, response->cached_tokens, UNKNOWN);
	call->has_prompt_tokens |= known(response->prompt_tokens);
	call->has_response = true;
	call->exchange->connection->span_end = end;
	take_output(call, response);
}

static void rule_out(struct response_reader *reader)
{
	grpc_reset(&reader->grpc);
	reader->response.format = NULL;
}

static void feed_reader(struct grpc_call *call, struct response_reader *reader, const char *at,
			const char *end)
{
	struct grpc_response *response = &reader->response;
	/* Once the format is sure, a response that has nothing of interest does no harm. */
	bool is_sure = call->request.method || call->has_response;

	while (at < end && response->format) {
		enum grpc_step step = grpc_read(&reader->grpc, &at, end);

		if (step == GRPC_WANTS_MORE)
			return;
		if (step == GRPC_SKIPPED || response->has_wrong_type ||
		    !(response->has_known_field || is_sure)) {
			rule_out(reader);
			return;
		}
		for (size_t i = 0; i < MAX_FORMATS && !is_sure; i++)
			if (&call->readers[i] != reader)
				rule_out(&call->readers[i]);
		is_sure = true;
		take_response(call, response, at);
		*response = grpc_response_new(response->format);
	}
}

void grpc_call_reply_bytes(struct grpc_call *call, const char *at, size_t size)
{
	call->is_unreadable = true;
	for (size_t i = 0; i < MAX_FORMATS; i++) {
		feed_reader(call, &call->readers[i], at, at + size);
		call->is_unreadable &= !call->readers[i].response.format;
	}
}

void grpc_call_close(struct grpc_call *call, enum ending ending)
{
	bool has_finished = call->choices_ended && call->choices_ended == call->choices_seen;
	bool is_explained = known(call->grpc_status) || call->http_status >= 300 || has_finished;

	if (call->is_unreadable || (ending == ENDING_COMPLETE && !is_explained))
		ending = ENDING_LOST;
	/* In a stream, some servers' total is only that of the last response. */
	if (has_finished && ending != ENDING_LOST)
		send_usage(call, UNKNOWN, UNKNOWN, MAX(call->new_tokens, call->totals));
	exchange_send(call->exchange, (struct event){ EVENT_END, .end = { ending } });
	grpc_reset(&call->requests);
	for (size_t i = 0; i < MAX_FORMATS; i++)
		rule_out(&call->readers[i]);
	if (call->exchange->number && *call->request.id)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		HASH_DEL(call->exchange->connection->grpc_calls, call);
	share_free(share_of(call), call, sizeof(*call));
}
