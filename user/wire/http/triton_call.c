/* Follows the requests of one Triton call by their ids. */
#include "wire/http/triton_call.h"

#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "wire/api/triton_messages.h"
#include "wire/codec/grpc.h"

#define SERVICE "/inference.GRPCInferenceService/"

/* A request id for which responses may still come. */
struct open_id {
	char id[MAX_FIELD_BYTES + 1];
	int64_t requests;	  /* how many with this id have had no final response yet */
	struct exchange exchange; /* its number is 0 unless the responses are surely its own */
	int64_t stream, first_byte_ns, last_response_ns;
	bool wants_final_response;
	UT_hash_handle hh;
};

struct triton {
	struct connection *connection;
	struct head *head;
	enum triton_method method;
	struct grpc requests, responses;
	struct byte_times request_began;
	int64_t response_began_ns;
	struct inference_request request;
	struct inference_response response;
	char model[MAX_FIELD_BYTES + 1]; /* of the last request */

	struct open_id *open_ids; /* keyed by id, oldest first */
	int64_t request_count, http_status, grpc_status;
	bool has_untracked; /* requests may be open that are not in open_ids */
	bool sends_finals, has_error_without_id;
};

enum triton_method triton_method_of(const char *path)
{
	if (ends_with(path, SERVICE "ModelStreamInfer"))
		return TRITON_STREAM;
	return ends_with(path, SERVICE "ModelInfer") ? TRITON_UNARY : TRITON_NONE;
}

struct triton *triton_new(struct connection *connection, struct head *head,
			  enum triton_method method)
{
	struct triton *triton = share_allocate(&connection->socket->share, sizeof(*triton));

	triton->connection = connection;
	triton->head = head;
	triton->method = method;
	triton->requests.protobuf =
		(struct protobuf){ &inference_request_handler, &triton->request };
	triton->responses.protobuf =
		(struct protobuf){ &inference_response_handler, &triton->response };
	triton->requests.share = triton->responses.share = &connection->socket->share;
	triton->http_status = triton->grpc_status = UNKNOWN;
	triton->has_untracked = method == TRITON_JOINED;
	return triton;
}

static void end_exchange(struct open_id *open_id, enum ending ending, int64_t ended_ns)
{
	exchange_send(&open_id->exchange, (struct event){ EVENT_END, .end = { ending, ended_ns } });
	open_id->exchange.number = 0;
}

static struct open_id *find_open_id(const struct triton *triton, const char *id)
{
	struct open_id *open_id;

	HASH_FIND_STR(triton->open_ids, id, open_id);
	return open_id;
}

static void drop_open_id(struct triton *triton, struct open_id *open_id)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(triton->open_ids, open_id);
	triton->connection->triton_requests--;
	share_free(&triton->connection->socket->share, open_id, sizeof(*open_id));
}

static struct open_id *add_open_id(struct triton *triton, const char *id)
{
	struct open_id *open_id =
		share_allocate(&triton->connection->socket->share, sizeof(*open_id));

	if (triton->connection->triton_requests >= MAX_TRITON_REQUESTS && triton->open_ids) {
		connection_send(triton->connection,
				(struct event){ EVENT_WARNING, .warning = { WARNING_LIMIT } });
		end_exchange(triton->open_ids, ENDING_LOST, UNKNOWN);
		drop_open_id(triton, triton->open_ids);
		triton->has_untracked = true;
	}
	text_copy(open_id->id, sizeof(open_id->id), id, strlen(id));
	open_id->first_byte_ns = open_id->last_response_ns = UNKNOWN;
	HASH_ADD_STR(triton->open_ids, id, open_id);
	triton->connection->triton_requests++;
	return open_id;
}

/* Embedding models take text or token ids too, so those inputs alone do not show a generation. */
static bool is_generation(const struct triton *triton, const struct inference_request *request)
{
	return ((request->has_text || request->has_token_ids) && request->asks_for_tokens) ||
	       (request->has_text && triton->method == TRITON_STREAM);
}

static void begin_exchange(struct triton *triton, struct open_id *open_id, const char *end)
{
	const struct inference_request *request = &triton->request;
	struct exchange *exchange = &open_id->exchange;
	const char *path = head_path(triton->head);

	open_id->stream = triton->method == TRITON_UNARY ? 0 : request->stream;
	open_id->wants_final_response = request->wants_final_response;
	exchange_init(exchange, triton->connection, triton->request_began);
	exchange_begin(exchange, triton->head, *path ? path : NULL,
		       *open_id->id ? open_id->id : NULL);
	exchange->read.read.model = triton->model;
	exchange->read.read.stream = open_id->stream;
	exchange->read.read.bytes = triton->requests.length;
	exchange_request_end(exchange, end);
	if (known(request->prompt_tokens))
		exchange_send(exchange, (struct event){ EVENT_USAGE,
							.usage = { request->prompt_tokens, UNKNOWN,
								   UNKNOWN, UNKNOWN } });
}

static void take_request(struct triton *triton, const char *end)
{
	const struct inference_request *request = &triton->request;
	struct open_id *open_id = find_open_id(triton, request->id);
	bool is_ambiguous = open_id || (triton->has_untracked && !*request->id);

	memcpy(triton->model, request->model, sizeof(triton->model));
	triton->request_count++;
	open_id = open_id ?: add_open_id(triton, request->id);
	open_id->requests++;
	if (request->stops)
		exchange_left(&open_id->exchange, earliest_time_ns(triton->request_began));
	end_exchange(open_id, request->stops ? ENDING_CUT : ENDING_LOST, UNKNOWN);
	if (!request->stops && is_generation(triton, request))
		begin_exchange(triton, open_id, end);
	if (is_ambiguous)
		end_exchange(open_id, ENDING_LOST, UNKNOWN);
}

static void send_reply(const struct triton *triton, struct open_id *open_id)
{
	exchange_send(&open_id->exchange,
		      (struct event){ EVENT_REPLY, .reply = { triton->http_status, open_id->stream,
							      open_id->first_byte_ns } });
}

static void pass_response(struct triton *triton, struct open_id *open_id, const char *end)
{
	const struct inference_response *response = &triton->response;
	struct exchange *exchange = &open_id->exchange;
	bool is_first = !known(open_id->first_byte_ns);
	/* FasterTransformer has no stream flag, so only a second token shows a stream. */
	bool shows_stream = !known(open_id->stream) && response->has_token && exchange->has_token;

	if (is_first)
		open_id->first_byte_ns = triton->response_began_ns;
	if (shows_stream || response->is_unwrapped)
		open_id->stream = !response->is_unwrapped;
	if (is_first || shows_stream)
		send_reply(triton, open_id);
	open_id->last_response_ns = triton->connection->now_ns;
	triton->connection->span_end = end;
	if (response->has_error)
		exchange_send(exchange, (struct event){ EVENT_ERROR });
	else if (response->has_token)
		exchange_send(exchange,
			      (struct event){ EVENT_CHUNK, .chunk = { 0, CONTENT_ANSWER } });
}

static void take_response(struct triton *triton, const char *end)
{
	const struct inference_response *response = &triton->response;
	struct open_id *open_id = find_open_id(triton, response->id);
	/* A request that Triton refuses gets an error without the final flag. */
	bool is_last = response->is_unwrapped ||
		       (known(response->is_final) ? response->is_final : response->has_error);

	triton->sends_finals |= response->is_final == 1;
	/* Older releases leave the id out of an error. */
	if (!open_id && response->has_error && !*response->id) {
		if (HASH_COUNT(triton->open_ids) != 1 || triton->has_untracked) {
			triton->has_error_without_id = true;
			return;
		}
		open_id = triton->open_ids;
	}
	if (!open_id && is_last)
		return;
	if (!open_id) {
		add_open_id(triton, response->id)->requests = 1;
		return;
	}
	pass_response(triton, open_id, end);
	if (is_last || response->has_error)
		end_exchange(open_id, ENDING_COMPLETE, UNKNOWN);
	if (is_last && !--open_id->requests)
		drop_open_id(triton, open_id);
}

void triton_frame_begins(struct triton *triton, bool is_request)
{
	(is_request ? &triton->requests : &triton->responses)->is_skipping = false;
}

void triton_request_bytes(struct triton *triton, const char *at, size_t size)
{
	for (const char *end = at + size; at < end;) {
		if (!triton->requests.prefix_bytes) {
			triton->request_began = connection_byte_times(triton->connection, at);
			triton->request = (struct inference_request){ .stream = UNKNOWN,
								      .prompt_tokens = UNKNOWN };
		}

		enum grpc_step step = grpc_read(&triton->requests, &at, end);

		if (step == GRPC_MESSAGE && *triton->request.model)
			take_request(triton, at);
		else if (step != GRPC_WANTS_MORE)
			triton->has_untracked = true;
	}
}

void triton_reply_bytes(struct triton *triton, const char *at, size_t size)
{
	for (const char *end = at + size; at < end;) {
		if (!triton->responses.prefix_bytes) {
			triton->response_began_ns = triton->connection->now_ns;
			triton->response = (struct inference_response){
				.is_unwrapped = triton->method == TRITON_UNARY,
				.requested_model = triton->method == TRITON_UNKNOWN_PATH ?
							   triton->model :
							   NULL,
				.is_final = UNKNOWN,
			};
		}

		enum grpc_step step = grpc_read(&triton->responses, &at, end);

		if (step == GRPC_MESSAGE && triton->response.is_present)
			take_response(triton, at);
		else if (step != GRPC_WANTS_MORE)
			triton_missed_reply(triton);
	}
}

void triton_reply_head(struct triton *triton, const struct head *head)
{
	triton->http_status = MAX(triton->http_status, head_number(head, HEADER_STATUS));
	triton->grpc_status = head_number(head, HEADER_GRPC_STATUS);
}

void triton_missed_reply(struct triton *triton)
{
	for (struct open_id *open_id = triton->open_ids; open_id; open_id = open_id->hh.next)
		end_exchange(open_id, ENDING_LOST, UNKNOWN);
}

/*
 * Whether the request may have finished unnoticed. In a call with many requests, Triton need not
 * mark the end of each unless the client asks for that.
 */
static bool may_have_ended(const struct triton *triton, const struct open_id *open_id)
{
	return triton->has_error_without_id ||
	       (open_id->exchange.has_token && !open_id->wants_final_response &&
		!triton->sends_finals && (triton->request_count > 1 || triton->has_untracked));
}

void triton_left(struct triton *triton, int64_t left_ns)
{
	for (struct open_id *open_id = triton->open_ids; open_id; open_id = open_id->hh.next)
		if (may_have_ended(triton, open_id))
			end_exchange(open_id, ENDING_LOST, UNKNOWN);
		else
			exchange_left(&open_id->exchange, left_ns);
}

static void close_open_id(struct triton *triton, struct open_id *open_id, enum ending ending)
{
	bool has_failed =
		ending == ENDING_CUT || triton->grpc_status > 0 || triton->http_status >= 300;
	bool has_succeeded = ending == ENDING_COMPLETE && triton->grpc_status == 0 &&
			     !triton->has_error_without_id && !triton->responses.prefix_bytes;

	if (!known(open_id->first_byte_ns) && known(triton->http_status))
		send_reply(triton, open_id);
	/* The call can outlast a request by days, so the request ends at its last response. */
	if (has_succeeded)
		end_exchange(open_id, ENDING_COMPLETE, open_id->last_response_ns);
	else if (has_failed && !may_have_ended(triton, open_id))
		end_exchange(open_id, ENDING_CUT, UNKNOWN);
	else
		end_exchange(open_id, ENDING_LOST, UNKNOWN);
}

void triton_close(struct triton *triton, enum ending ending)
{
	while (triton->open_ids) {
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		close_open_id(triton, triton->open_ids, ending);
		drop_open_id(triton, triton->open_ids);
	}
	grpc_reset(&triton->requests);
	grpc_reset(&triton->responses);
	share_free(&triton->connection->socket->share, triton, sizeof(*triton));
}
