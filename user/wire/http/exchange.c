/* Turns one HTTP request and its reply into events. */
#include "wire/http/exchange.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/warm.h"

/* A request that is not a generation gets an EVENT_OTHER_CALL if it takes this long. */
#define SLOW_CALL_NS (50 * NS_PER_MS)

void exchange_send(struct exchange *exchange, struct event event)
{
	if (!exchange->number)
		return;
	event.exchange = exchange->number;
	connection_send(exchange->connection, event);
	if (event.kind != EVENT_CHUNK || event.chunk.content == CONTENT_NONE || exchange->has_token)
		return;
	exchange->has_token = true;
	connection_follow_token(exchange->connection, exchange->number);
}

static void on_reply_event(void *context, const struct event *event)
{
	exchange_send(context, *event);
}

void exchange_init(struct exchange *exchange, struct connection *connection,
		   struct byte_times first)
{
	*exchange = (struct exchange){
		.connection = connection,
		.first = first,
		.reply.sink = { on_reply_event, exchange },
		.read = { EVENT_READ, .read.stream = UNKNOWN, .read.repeated_bytes = UNKNOWN,
			  .read.thread = connection->record->thread },
	};
}

void exchange_begin(struct exchange *exchange, const struct head *head, const char *path,
		    const char *request_id)
{
	struct http_socket *socket = exchange->connection->socket;
	char trace_id[33], parent_id[20], tenant[TENANT_BYTES];
	struct event event = { EVENT_REQUEST, .pid = exchange->connection->record->pid };

	exchange->number = ++*socket->last_exchange;
	event.request.peer = *socket->peer ? socket->peer : NULL;
	event.request.path = path;
	event.request.request_id = request_id ?: head_value(head, HEADER_REQUEST_ID);
	event.request.trace_id = head_trace_id(head, trace_id);
	event.request.parent_id = head_parent_id(head, parent_id);
	event.request.tenant = tenant_of_head(head, tenant);
	event.request.tcp = socket->tcp;
	event.request.port = socket->port && !socket->is_client ? socket->port : UNKNOWN;
	event.request.is_client = socket->is_client;
	event.request.arrived_ns =
		socket->is_client ? exchange->first.call_ns : exchange->first.arrival.time_ns;
	event.request.first_read_ns = exchange->first.call_ns;
	exchange_send(exchange, event);
	/* The client left before the request was read. This event must follow the request's. */
	if (known(socket->left_ns) && !socket->is_client)
		exchange_send(exchange, (struct event){ EVENT_LEFT, .left = { socket->left_ns } });
}

/* Returns NULL if the body has a Content-Encoding that ttft cannot decode. */
static struct body *open_body(const struct head *head, unsigned int depth, body_handler *handler,
			      struct exchange *exchange)
{
	const char *encoding = head_value(head, HEADER_CONTENT_ENCODING) ?: "identity";
	bool compressed = !strcasecmp(encoding, "gzip") || !strcasecmp(encoding, "x-gzip") ||
			  !strcasecmp(encoding, "deflate");

	if (!compressed && strcasecmp(encoding, "identity") != 0)
		return NULL;
	return body_new(&exchange->connection->socket->share, depth, compressed, handler, exchange);
}

static void drop_body(struct body **body)
{
	body_free(*body);
	*body = NULL;
}

static void open_request_body(struct exchange *exchange, const struct head *head,
			      body_handler *handler)
{
	struct http_socket *socket = exchange->connection->socket;

	exchange->request_body = open_body(head, REQUEST_JSON_DEPTH, handler, exchange);
	if (!socket->is_client && !prompt_index_has_tokens(socket->prompts))
		exchange->prompt = prompt_text_new(&socket->share);
}

static void drop_prompt(struct exchange *exchange)
{
	prompt_text_free(exchange->prompt);
	exchange->prompt = NULL;
}

static void compare_prompt(struct exchange *exchange)
{
	const struct http_socket *socket = exchange->connection->socket;
	struct seen_prompt prompt;

	if (!exchange->number || !exchange->prompt ||
	    !prompt_text_finish(exchange->prompt, &prompt))
		return;
	/* A router and the servers behind it can be traced as one, but they share no cache. */
	prompt.scope = prompt_scope_add(prompt.scope, &socket->port, sizeof(socket->port));
	exchange_send(exchange,
		      (struct event){ EVENT_BODY_PROMPT,
				      .prompt.match = prompt_index_add(socket->prompts, &prompt) });
}

static struct json on_request_value(void *context, const struct body_value *value)
{
	struct exchange *exchange = context;
	int64_t stream = json_flag(json_get(value->json, "stream"));

	if (exchange->undecided_head && route_is_generation(exchange->reply.route, value->json)) {
		exchange_begin(exchange, exchange->undecided_head,
			       exchange->kept_head ? head_path(exchange->kept_head) : NULL, NULL);
		exchange->undecided_head = NULL;
		exchange->other_call.kind = 0;
	}
	exchange->read.read.model = json_string(json_get(value->json, "model"), exchange->model);
	exchange->read.read.request_id =
		json_string(json_get(value->json, "request_id"), exchange->request_id);
	exchange->read.read.tenant = tenant_of_body(value->json, exchange->tenant);
	if (json_is_object(value->json))
		exchange->read.read.stream =
			known(stream) ? stream : exchange->reply.route->streams_by_default;
	return (struct json){};
}

void exchange_request_head(struct exchange *exchange, struct head *head, bool is_post)
{
	const struct connection *connection = exchange->connection;
	const struct http_socket *socket = connection->socket;
	const char *path = head_path(head);

	exchange->reply.route = is_post ? route_for_path(path) : NULL;
	if (exchange->reply.route && exchange->reply.route->is_shared) {
		exchange->kept_head = share_allocate(&connection->socket->share, sizeof(*head));
		*exchange->kept_head = *head;
		exchange->undecided_head = exchange->kept_head;
	} else if (exchange->reply.route) {
		exchange_begin(exchange, head, path, NULL);
	}
	if (exchange->reply.route)
		open_request_body(exchange, head, on_request_value);
	if (exchange->number)
		return;
	if (!socket->is_client) {
		exchange->other_call =
			(struct event){ EVENT_OTHER_CALL, .pid = connection->record->pid,
					.stall = { connection->now_ns,
						   route_other_endpoint(path) } };
		exchange->resets_cache = route_resets_cache(path);
	} else if (is_post && *socket->last_exchange) {
		exchange->other_call =
			(struct event){ EVENT_SIDE_CALL, .pid = connection->record->pid,
					.stall = { exchange->first.call_ns,
						   *socket->peer ? socket->peer : NULL } };
	}
}

void exchange_request_unknown_path(struct exchange *exchange, const struct head *head)
{
	exchange->undecided_head = head;
	exchange->reply.route = route_unknown();
	open_request_body(exchange, head, on_request_value);
}

void exchange_request_bytes(struct exchange *exchange, const char *at, size_t size)
{
	exchange->read.read.bytes += (int64_t)size;
	if (exchange->prompt)
		prompt_text_feed(exchange->prompt, at, size);
	/* Giving up on the body loses only the model's name and the stream flag. */
	if (exchange->request_body && body_feed(exchange->request_body, at, size))
		drop_body(&exchange->request_body);
}

void exchange_request_end(struct exchange *exchange, const char *end)
{
	struct arrival last = connection_byte_times(exchange->connection, end - 1).arrival;

	drop_body(&exchange->request_body);
	compare_prompt(exchange);
	drop_prompt(exchange);
	exchange->read.read.received_ns = last.time_ns;
	if (known(last.time_ns))
		exchange->read.read.held_back_ns +=
			last.window_closed_ns - exchange->first.arrival.window_closed_ns;
	exchange_send(exchange, exchange->read);
}

void exchange_continue(struct exchange *exchange)
{
	int64_t arrived_ns = exchange->first.arrival.time_ns;

	if (!exchange->read.read.bytes && known(arrived_ns))
		exchange->read.read.held_back_ns = exchange->connection->now_ns - arrived_ns;
}

static struct json on_reply_value(void *context, const struct body_value *value)
{
	struct exchange *exchange = context;
	struct connection *connection = exchange->connection;
	const char *span_end = connection->span_end;

	if (value->json.token)
		exchange->unreadable = false;
	if (span_end)
		connection->span_end -= value->unread_bytes;

	struct json output = reply_read(
		&exchange->reply, value,
		&(struct event){ .time_ns = connection->now_ns, .exchange = exchange->number });

	connection->span_end = span_end;
	return output;
}

/*
 * Whether the reply's headers show a stream: 1, 0 or UNKNOWN. They count for more than the
 * request's "stream" field, which a server may ignore.
 */
static int64_t reply_streams(const struct head *head, int64_t status, bool has_length)
{
	const char *type = head_value(head, HEADER_CONTENT_TYPE) ?: "";

	if (strcasestr(type, "event-stream") || strcasestr(type, "ndjson") ||
	    strcasestr(type, "jsonl"))
		return 1;
	return status / 100 == 2 && has_length && strcasestr(type, "json") ? 0 : UNKNOWN;
}

void exchange_reply_head(struct exchange *exchange, const struct head *head, int64_t status,
			 bool has_length, int64_t began_ns)
{
	exchange_send(exchange,
		      (struct event){ EVENT_REPLY,
				      .reply = { status, reply_streams(head, status, has_length),
						 began_ns } });
	if (exchange->resets_cache && status / 100 == 2)
		connection_send(exchange->connection, (struct event){ EVENT_CACHE_RESET });
	exchange->undecided_head = NULL;
	exchange->unreadable = !known(status);
	if (exchange->number && status / 100 == 2) {
		exchange->reply_body = open_body(head, REPLY_JSON_DEPTH, on_reply_value, exchange);
		exchange->unreadable = !exchange->reply_body || head->has_gaps;
	}
}

void exchange_reply_bytes(struct exchange *exchange, const char *at, size_t size)
{
	warm_use(exchange, offsetof(struct exchange, other_call));
	exchange->connection->span_end = at + size;

	int error = exchange->reply_body ? body_feed(exchange->reply_body, at, size) : 0;

	if (error == -E2BIG)
		connection_send(exchange->connection,
				(struct event){ EVENT_WARNING, .warning = { WARNING_LIMIT } });
	if (error) {
		drop_body(&exchange->reply_body);
		exchange->unreadable = true;
	}
}

void exchange_left(struct exchange *exchange, int64_t left_ns)
{
	/* An exchange that was never begun may have no connection. */
	if (!exchange->number)
		return;
	exchange_send(exchange,
		      (struct event){ EVENT_LEFT, MAX(exchange->connection->now_ns, left_ns),
				      .left = { left_ns } });
}

void exchange_end(struct exchange *exchange, enum ending ending)
{
	struct connection *connection = exchange->connection;

	if (ending == ENDING_COMPLETE) {
		connection->span_end =
			connection->record ? connection->data + connection->record->length : NULL;
		if (exchange->reply_body)
			body_finish(exchange->reply_body);
		if (exchange->other_call.kind == EVENT_OTHER_CALL &&
		    connection->now_ns - exchange->other_call.stall.since_ns >= SLOW_CALL_NS)
			connection_send(connection, exchange->other_call);
		if (exchange->unreadable)
			ending = ENDING_LOST;
	}
	/* A side call that timed out took the proxy's time too. */
	if (exchange->other_call.kind == EVENT_SIDE_CALL && ending != ENDING_LOST)
		connection_send(connection, exchange->other_call);
	drop_body(&exchange->request_body);
	drop_body(&exchange->reply_body);
	drop_prompt(exchange);
	if (exchange->kept_head)
		share_free(&connection->socket->share, exchange->kept_head, sizeof(struct head));
	exchange->undecided_head = exchange->kept_head = NULL;
	exchange_send(exchange, (struct event){ EVENT_END, .end = { ending } });
}
