#include "wire/http.h"

#include <errno.h>
#include <llhttp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utlist.h>

#include "base/text.h"
#include "wire/dialect.h"
#include "wire/headers.h"

/* A call that gets no record is told of if it took this long. */
#define SLOW_CALL_NS (50 * NS_PER_MS)

struct exchange {
	struct http *http;
	int64_t number; /* 0 for one that gets no events */
	bool wants_no_body, has_token, unreadable;
	struct reply_reader reply;
	struct event call; /* for one that gets no others */
	struct repeat repeat;
	struct event read; /* filled in as the request's body goes by */
	char model[JSON_STRING_BYTES], request_id[JSON_STRING_BYTES];
	struct exchange *next;
};

/* A first token that TCP is holding back. It can outlast its exchange. */
struct held_token {
	int64_t exchange, rtt_ns;
	uint32_t offset;
	bool by_nagle;
	struct held_token *next;
};

struct direction {
	llhttp_t parser;
	struct head head;
	struct body *body;
	int64_t began_ns;
	int64_t body_bytes;
};

struct http {
	struct http_socket *socket;
	struct direction in, out;
	struct exchange *queue;	  /* those whose reply has not ended, oldest first */
	struct exchange *reading; /* whose body is being read, if it is still in the queue */
	struct held_token *held;
	size_t queued;
	bool between_requests, in_request_line, after_cr, reply_started;
	struct arrival first_arrival;
	int error;

	/* What is being fed. */
	const struct socket_record *record;
	const char *data, *span_end;
	int64_t now_ns;
};

bool http_starts_request(const char *data, size_t size)
{
	static const char *const methods[] = { "POST ",	  "GET ", "HEAD ", "OPTIONS ",
					       "DELETE ", "PUT ", "PATCH " };

	while (size && (*data == '\r' || *data == '\n')) {
		data++;
		size--;
	}
	for (size_t i = 0; size && i < ARRAY_SIZE(methods); i++)
		if (!memcmp(data, methods[i], MIN(size, strlen(methods[i]))))
			return true;
	return false;
}

static void send_event(struct http *http, int64_t exchange, struct event event)
{
	event.time_ns = event.time_ns ?: http->now_ns;
	event.exchange = exchange;
	if (exchange)
		event_send(&http->socket->sink, &event);
}

static uint32_t offset_of(const struct http *http, const char *byte)
{
	return http->record->offset + (uint32_t)(byte - http->data);
}

static void drop_body(struct direction *direction)
{
	body_free(direction->body);
	direction->body = NULL;
}

static void end_oldest(struct http *http, enum ending ending)
{
	struct exchange *exchange = http->queue;

	http->queue = exchange->next;
	http->queued--;
	drop_body(&http->out);
	if (http->reading == exchange) {
		http->reading = NULL;
		drop_body(&http->in);
	}
	exchange->call.time_ns = http->now_ns;
	if (exchange->call.kind && ending == ENDING_COMPLETE &&
	    http->now_ns - exchange->call.hindrance.since_ns >= SLOW_CALL_NS)
		event_send(&http->socket->sink, &exchange->call);
	send_event(http, exchange->number, (struct event){ EVENT_END, .end = { ending } });
	free(exchange);
}

static int fail(struct http *http, int error)
{
	http->error = error;
	return -1;
}

static struct direction *direction_of(llhttp_t *parser)
{
	struct http *http = parser->data;

	return parser == &http->in.parser ? &http->in : &http->out;
}

static int on_begin(llhttp_t *parser)
{
	struct direction *direction = direction_of(parser);

	memset(&direction->head, 0, sizeof(direction->head));
	direction->began_ns = ((struct http *)parser->data)->now_ns;
	direction->body_bytes = 0;
	return 0;
}

static int on_target(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_target(&direction_of(parser)->head, at, size) ? 0 :
									fail(parser->data, -E2BIG);
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_name(&direction_of(parser)->head, at, size) ? 0 :
								      fail(parser->data, -E2BIG);
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_value(&direction_of(parser)->head, at, size) ? 0 :
								       fail(parser->data, -E2BIG);
}

static int on_header_end(llhttp_t *parser)
{
	head_end_header(&direction_of(parser)->head);
	return 0;
}

/* Leaves no body if its encoding is one that ttft cannot undo. */
static void open_body(struct direction *direction, unsigned int depth, body_handler *handler,
		      struct exchange *exchange)
{
	const char *encoding = head_value(&direction->head, HEADER_CONTENT_ENCODING) ?: "identity";
	bool compressed = !strcasecmp(encoding, "gzip") || !strcasecmp(encoding, "x-gzip") ||
			  !strcasecmp(encoding, "deflate");

	if (compressed || !strcasecmp(encoding, "identity"))
		direction->body = body_new(depth, compressed, handler, exchange);
}

static void on_request_value(void *context, const struct body_value *value)
{
	struct exchange *exchange = context;
	int64_t stream = json_flag(json_get(value->json, "stream"));

	exchange->read.read.model = json_string(json_get(value->json, "model"), exchange->model);
	exchange->read.read.request_id =
		json_string(json_get(value->json, "request_id"), exchange->request_id);
	if (json_is_object(value->json))
		exchange->read.read.stream =
			known(stream) ? stream :
					dialect_streams_by_default(exchange->reply.dialect);
}

static void send_transmitted(struct http *http, int64_t exchange, int64_t sent_ns, int64_t rtt_ns)
{
	send_event(http, exchange,
		   (struct event){ EVENT_TRANSMITTED, .transmitted = { sent_ns, rtt_ns } });
}

/* Passes a reply's events on, and follows its first token onto the network. */
static void on_reply_event(void *context, const struct event *event)
{
	struct exchange *exchange = context;
	struct http *http = exchange->http;
	const struct socket_record *record = http->record;

	event_send(&http->socket->sink, event);
	if (event->kind != EVENT_CHUNK || event->chunk.content == CONTENT_NONE ||
	    exchange->has_token)
		return;
	exchange->has_token = true;
	if (!http->socket->tcp || !record) {
		send_transmitted(http, exchange->number, UNKNOWN, UNKNOWN);
		return;
	}

	if (http->socket->is_client) {
		const struct arrival *arrival =
			arrivals_find(&http->socket->arrivals, offset_of(http, http->span_end) - 1);

		send_transmitted(http, exchange->number, arrival ? arrival->time_ns : UNKNOWN,
				 UNKNOWN);
		return;
	}

	struct held_token token = {
		.exchange = exchange->number,
		.rtt_ns = record->rtt_us ? record->rtt_us * NS_PER_US : UNKNOWN,
		.offset = offset_of(http, http->span_end) - 1,
		.by_nagle = record->flags & FLAG_NAGLE,
	};
	struct held_token *held;
	size_t count;

	LL_COUNT(http->held, held, count);
	if (offset_before(token.offset, record->sent_offset)) {
		send_transmitted(http, token.exchange, http->now_ns, token.rtt_ns);
	} else if (count == MAX_PIPELINED) {
		send_transmitted(http, token.exchange, UNKNOWN, token.rtt_ns);
	} else {
		held = memcpy(xzalloc(sizeof(token)), &token, sizeof(token));
		LL_PREPEND(http->held, held);
	}
}

static void on_reply_value(void *context, const struct body_value *value)
{
	struct exchange *exchange = context;
	struct http *http = exchange->http;
	const char *span_end = http->span_end;

	if (span_end)
		http->span_end -= value->unread_bytes;
	reply_read(&exchange->reply, value,
		   &(struct event){ .time_ns = http->now_ns, .exchange = exchange->number });
	http->span_end = span_end;
}

static void begin_generation(struct http *http, struct exchange *exchange, const char *path)
{
	struct http_socket *socket = http->socket;
	char trace_id[33], parent_id[20];
	struct event event = { EVENT_REQUEST, .pid = http->record->pid };

	exchange->number = ++*socket->last_exchange;
	exchange->reply.sink = (struct event_sink){ on_reply_event, exchange };
	exchange->read = (struct event){ EVENT_READ, .read.stream = UNKNOWN,
					 .read.thread = http->record->thread };
	event.request.peer = *socket->peer ? socket->peer : NULL;
	event.request.path = path;
	event.request.request_id = head_value(&http->in.head, HEADER_REQUEST_ID);
	event.request.trace_id = head_trace_id(&http->in.head, trace_id);
	event.request.parent_id = head_parent_id(&http->in.head, parent_id);
	event.request.tcp = socket->tcp;
	event.request.port = socket->port && !socket->is_client ? socket->port : UNKNOWN;
	event.request.is_client = socket->is_client;
	event.request.arrived_ns =
		socket->is_client ? http->in.began_ns : http->first_arrival.time_ns;
	event.request.first_read_ns = http->in.began_ns;
	send_event(http, exchange->number, event);
	/* It left while the request lay unread. This is dated now, to follow the request. */
	if (known(socket->left_ns) && !socket->is_client)
		send_event(http, exchange->number,
			   (struct event){ EVENT_LEFT, .left = { socket->left_ns } });
	http->reading = exchange;
	open_body(&http->in, REQUEST_JSON_DEPTH, on_request_value, exchange);
}

static int on_request_head(llhttp_t *parser)
{
	struct http *http = parser->data;
	const char *path = head_path(&http->in.head);

	if (http->queued == MAX_PIPELINED)
		return fail(http, -E2BIG);

	struct exchange *exchange = xzalloc(sizeof(*exchange));

	exchange->http = http;
	exchange->wants_no_body = parser->method == HTTP_HEAD;
	exchange->reply.dialect = parser->method == HTTP_POST ? dialect_for_path(path) : NULL;
	LL_APPEND(http->queue, exchange);
	http->queued++;
	if (exchange->reply.dialect)
		begin_generation(http, exchange, path);
	else if (!http->socket->is_client)
		exchange->call = (struct event){ EVENT_OTHER_CALL, .pid = http->record->pid,
						 .hindrance = { http->now_ns,
								dialect_other_endpoint(path) } };
	/* An offer to upgrade (h2c) is usually declined, and then the request is a plain one. */
	parser->upgrade = parser->method == HTTP_CONNECT;
	return 0;
}

static int on_request_body(llhttp_t *parser, const char *at, size_t size)
{
	struct http *http = parser->data;

	http->in.body_bytes += (int64_t)size;
	if (http->reading && !http->socket->is_client)
		repeat_feed(http->socket->repeats, &http->reading->repeat, at, size);
	if (http->in.body && body_feed(http->in.body, at, size))
		drop_body(&http->in); /* which costs only the model's name and the stream flag */
	return 0;
}

/* Pauses, since only then does llhttp tell at which byte a message ended. */
static int on_request_end(llhttp_t *parser)
{
	(void)parser;
	return HPE_PAUSED;
}

static const struct arrival *request_arrival(const struct http *http, uint32_t offset)
{
	return http->socket->is_client ? NULL : arrivals_find(&http->socket->arrivals, offset);
}

static void finish_request(struct http *http, const char *end)
{
	const struct arrival *last = request_arrival(http, offset_of(http, end) - 1);
	struct exchange *exchange = http->reading;

	http->between_requests = true;
	http->reading = NULL;
	drop_body(&http->in);
	if (!exchange)
		return;
	exchange->read.read.bytes = http->in.body_bytes;
	exchange->read.read.repeated_bytes = exchange->repeat.repeated_bytes;
	exchange->read.read.received_ns = last ? last->time_ns : UNKNOWN;
	if (last)
		exchange->read.read.held_back_ns += last->closed_ns - http->first_arrival.closed_ns;
	send_event(http, exchange->number, exchange->read);
}

static bool is_interim(const llhttp_t *parser)
{
	return parser->status_code / 100 == 1;
}

/* What the headers say of streaming. They outrank the request: a server may ignore its wish. */
static int64_t reply_streams(const struct direction *out)
{
	const char *type = head_value(&out->head, HEADER_CONTENT_TYPE) ?: "";

	if (strcasestr(type, "event-stream") || strcasestr(type, "ndjson") ||
	    strcasestr(type, "jsonl"))
		return 1;
	return out->parser.status_code / 100 == 2 && out->parser.flags & F_CONTENT_LENGTH &&
			       strcasestr(type, "json") ?
		       0 :
		       UNKNOWN;
}

static int on_reply_head(llhttp_t *parser)
{
	struct http *http = parser->data;
	struct exchange *exchange = http->queue;

	if (!exchange || parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS)
		return fail(http, -EINVAL);
	parser->upgrade = false;
	if (parser->status_code == HTTP_STATUS_CONTINUE && http->reading && !http->in.body_bytes &&
	    known(http->first_arrival.time_ns))
		http->reading->read.read.held_back_ns = http->now_ns - http->first_arrival.time_ns;
	if (is_interim(parser))
		return 1;
	send_event(http, exchange->number,
		   (struct event){ EVENT_REPLY,
				   .reply = { parser->status_code, reply_streams(&http->out),
					      http->out.began_ns } });
	if (exchange->number && parser->status_code / 100 == 2) {
		open_body(&http->out, REPLY_JSON_DEPTH, on_reply_value, exchange);
		exchange->unreadable = !http->out.body;
	}
	/* 1 tells llhttp that no body follows. */
	return exchange->wants_no_body || parser->status_code == HTTP_STATUS_NO_CONTENT ||
	       parser->status_code == HTTP_STATUS_NOT_MODIFIED;
}

static int on_reply_body(llhttp_t *parser, const char *at, size_t size)
{
	struct http *http = parser->data;
	int error = 0;

	http->span_end = at + size;
	if (http->out.body)
		error = body_feed(http->out.body, at, size);
	if (error == -E2BIG)
		event_send(&http->socket->sink,
			   &(struct event){ EVENT_NOTE, http->now_ns, .note = { NOTE_LIMIT } });
	if (error) {
		drop_body(&http->out);
		http->queue->unreadable = true;
	}
	return 0;
}

static int on_reply_end(llhttp_t *parser)
{
	struct http *http = parser->data;

	if (is_interim(parser) || !http->queue)
		return 0;
	http->span_end = http->record ? http->data + http->record->length : NULL;
	if (http->out.body)
		body_finish(http->out.body);
	end_oldest(http, http->queue->unreadable ? ENDING_LOST : ENDING_COMPLETE);
	return 0;
}

static const llhttp_settings_t request_callbacks = {
	.on_message_begin = on_begin,
	.on_url = on_target,
	.on_header_field = on_name,
	.on_header_value = on_value,
	.on_header_value_complete = on_header_end,
	.on_headers_complete = on_request_head,
	.on_body = on_request_body,
	.on_message_complete = on_request_end,
};

static const llhttp_settings_t reply_callbacks = {
	.on_message_begin = on_begin,
	.on_header_field = on_name,
	.on_header_value = on_value,
	.on_header_value_complete = on_header_end,
	.on_headers_complete = on_reply_head,
	.on_body = on_reply_body,
	.on_message_complete = on_reply_end,
};

/* Strictness guards a server. An observer must follow whatever the server accepts. */
static void start_parser(struct http *http, llhttp_t *parser, llhttp_type_t type,
			 const llhttp_settings_t *callbacks)
{
	llhttp_init(parser, type, callbacks);
	parser->data = http;
	llhttp_set_lenient_headers(parser, true);
	llhttp_set_lenient_chunked_length(parser, true);
	llhttp_set_lenient_keep_alive(parser, true);
#if LLHTTP_VERSION_MAJOR * 100 + LLHTTP_VERSION_MINOR >= 901
	llhttp_set_lenient_optional_cr_before_lf(parser, true);
	llhttp_set_lenient_spaces_after_chunk_size(parser, true);
#endif
}

struct http *http_new(struct http_socket *socket)
{
	struct http *http = xzalloc(sizeof(*http));

	http->socket = socket;
	http->between_requests = true;
	start_parser(http, &http->in.parser, HTTP_REQUEST, &request_callbacks);
	start_parser(http, &http->out.parser, HTTP_RESPONSE, &reply_callbacks);
	return http;
}

/*
 * Feeds all but the line's LF, adding a CR if there is none: llhttp 9 wants one here however
 * lenient it is. An error stays in the parser for the next call. Returns where it stopped.
 */
static const char *feed_request_line(struct http *http, const char *at, const char *end)
{
	const char *stop = memchr(at, '\n', end - at) ?: end;

	llhttp_execute(&http->in.parser, at, stop - at);
	if (stop > at)
		http->after_cr = stop[-1] == '\r';
	http->in_request_line = stop == end;
	if (stop < end && !http->after_cr)
		llhttp_execute(&http->in.parser, "\r", 1);
	return stop;
}

static int feed_requests(struct http *http, const char *at, const char *end)
{
	llhttp_t *parser = &http->in.parser;

	while (at < end) {
		if (http->between_requests) {
			if (*at == '\r' || *at == '\n') {
				at++;
				continue;
			}

			const struct arrival *first = request_arrival(http, offset_of(http, at));

			http->first_arrival =
				first ? *first : (struct arrival){ .time_ns = UNKNOWN };
			http->between_requests = false;
			http->in_request_line = true;
		}
		if (http->in_request_line)
			at = feed_request_line(http, at, end);

		llhttp_errno_t status = llhttp_execute(parser, at, end - at);

		if (status != HPE_PAUSED)
			return status == HPE_OK ? 0 : http->error ?: -EINVAL;
		at = llhttp_get_error_pos(parser);
		finish_request(http, at);
		llhttp_resume(parser);
	}
	return 0;
}

static int feed_replies(struct http *http, const char *data, size_t size)
{
	http->reply_started |= !memcmp(data, "HTTP/1.", MIN(size, strlen("HTTP/1.")));
	if (!http->reply_started || llhttp_execute(&http->out.parser, data, size) == HPE_OK)
		return 0;
	return http->error ?: -EINVAL;
}

/* Probes on two CPUs can be out of order, and an exchange's events must not be. */
static void advance(struct http *http, int64_t time_ns)
{
	http->now_ns = MAX(http->now_ns, time_ns);
}

int http_feed(struct http *http, const struct socket_record *record, const char *data)
{
	advance(http, (int64_t)record->time_ns);
	http->record = record;
	http->data = data;

	int error = (record->kind == RECORD_WRITE) == http->socket->is_client ?
			    feed_requests(http, data, data + record->length) :
			    feed_replies(http, data, record->length);

	http->record = NULL;
	return error;
}

void http_transmitted(struct http *http, const struct socket_record *record)
{
	struct event event = { EVENT_TRANSMITTED, MAX(http->now_ns, (int64_t)record->time_ns),
			       .transmitted.sent_ns = (int64_t)record->sent_ns };

	for (struct held_token **link = &http->held, *token; (token = *link);) {
		if (token->offset - record->offset >= record->length) {
			link = &token->next;
			continue;
		}
		event.transmitted.rtt_ns = token->rtt_ns;
		event.transmitted.by_nagle = token->by_nagle;
		send_event(http, token->exchange, event);
		*link = token->next;
		free(token);
	}
}

static void send_left(struct http *http, int64_t left_ns)
{
	for (struct exchange *exchange = http->queue; exchange; exchange = exchange->next)
		send_event(http, exchange->number,
			   (struct event){ EVENT_LEFT, MAX(http->now_ns, left_ns),
					   .left = { left_ns } });
}

/* A client may have yet to read what its server sent before closing. */
void http_peer_left(struct http *http)
{
	if (!http->socket->is_client)
		send_left(http, http->socket->left_ns);
}

void http_shut(struct http *http, int64_t time_ns)
{
	advance(http, time_ns);
	if (http->socket->is_client && !known(http->socket->left_ns))
		send_left(http, time_ns);
	llhttp_finish(&http->out.parser);
	/* A reply that was cut must not run on into what is fed later. */
	llhttp_reset(&http->out.parser);
	while (http->queue)
		end_oldest(http, ENDING_CUT);
}

void http_close(struct http *http, enum ending ending, int64_t time_ns)
{
	advance(http, time_ns);
	for (struct held_token *token = http->held; token; token = token->next)
		send_transmitted(http, token->exchange, UNKNOWN, token->rtt_ns);
	while (http->queue)
		end_oldest(http, ending);
	http_free(http);
}

void http_free(struct http *http)
{
	struct held_token *token, *next;

	if (!http)
		return;
	for (struct exchange *exchange = http->queue, *later; exchange; exchange = later) {
		later = exchange->next;
		free(exchange);
	}
	drop_body(&http->in);
	drop_body(&http->out);
	LL_FOREACH_SAFE (http->held, token, next)
		free(token);
	free(http);
}
