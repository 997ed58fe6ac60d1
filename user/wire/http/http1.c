/* Reads HTTP/1 with two llhttp parsers, and pairs replies with requests in order. */
#include "wire/http/http1.h"

#include <errno.h>
#include <llhttp.h>
#include <string.h>
#include <utlist.h>

#include "base/warm.h"
#include "wire/http/exchange.h"

struct queued_exchange {
	struct exchange exchange;
	bool wants_no_body;
	struct queued_exchange *next;
};

struct direction {
	llhttp_t parser;
	struct head *head; /* allocated only while a head is read, as it is large */
};

struct http {
	struct connection connection;
	struct direction in, out;
	struct queued_exchange *queue; /* exchanges whose reply has not ended, oldest first */
	struct exchange *reading;      /* the queued exchange whose request body is being read */
	size_t queued;
	bool between_requests, in_request_line, after_cr, reply_started;
	struct byte_times request_began;
	int64_t reply_began_ns;
	int error;
};

bool http1_starts_request(const char *data, size_t size)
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

static void end_oldest(struct http *http, enum ending ending)
{
	struct queued_exchange *queued_exchange = http->queue;

	http->queue = queued_exchange->next;
	http->queued--;
	if (http->reading == &queued_exchange->exchange)
		http->reading = NULL;
	exchange_end(&queued_exchange->exchange, ending);
	share_free(&http->connection.socket->share, queued_exchange, sizeof(*queued_exchange));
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

static struct head *head_of(llhttp_t *parser)
{
	struct http *http = parser->data;
	struct direction *direction = direction_of(parser);

	if (!direction->head)
		direction->head =
			share_allocate(&http->connection.socket->share, sizeof(struct head));
	return direction->head;
}

static void drop_head(llhttp_t *parser)
{
	struct http *http = parser->data;
	struct direction *direction = direction_of(parser);

	share_free(&http->connection.socket->share, direction->head, sizeof(struct head));
	direction->head = NULL;
}

static int on_begin(llhttp_t *parser)
{
	struct http *http = parser->data;

	drop_head(parser);
	if (parser == &http->out.parser)
		http->reply_began_ns = http->connection.now_ns;
	return 0;
}

static int on_target(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_target(head_of(parser), at, size) ? 0 : fail(parser->data, -E2BIG);
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_name(head_of(parser), at, size) ? 0 : fail(parser->data, -E2BIG);
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
	return head_add_value(head_of(parser), at, size) ? 0 : fail(parser->data, -E2BIG);
}

static int on_header_end(llhttp_t *parser)
{
	head_end_header(head_of(parser));
	return 0;
}

static int on_request_head(llhttp_t *parser)
{
	struct http *http = parser->data;

	if (http->queued == MAX_PIPELINED)
		return fail(http, -E2BIG);

	struct queued_exchange *queued_exchange =
		share_allocate(&http->connection.socket->share, sizeof(*queued_exchange));

	queued_exchange->wants_no_body = parser->method == HTTP_HEAD;
	LL_APPEND(http->queue, queued_exchange);
	http->queued++;
	http->reading = &queued_exchange->exchange;
	exchange_init(http->reading, &http->connection, http->request_began);
	exchange_request_head(http->reading, head_of(parser), parser->method == HTTP_POST);
	drop_head(parser);
	/* Servers usually decline an upgrade to h2c, and the request is then an ordinary one. */
	parser->upgrade = parser->method == HTTP_CONNECT;
	return 0;
}

static int on_request_body(llhttp_t *parser, const char *at, size_t size)
{
	struct http *http = parser->data;

	if (http->reading)
		exchange_request_bytes(http->reading, at, size);
	return 0;
}

/* Pauses, since only then does llhttp tell at which byte a message ended. */
static int on_request_end(llhttp_t *parser)
{
	(void)parser;
	return HPE_PAUSED;
}

static bool is_interim(const llhttp_t *parser)
{
	return parser->status_code / 100 == 1;
}

static int on_reply_head(llhttp_t *parser)
{
	struct http *http = parser->data;
	struct queued_exchange *queued_exchange = http->queue;

	if (!queued_exchange || parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS)
		return fail(http, -EINVAL);
	parser->upgrade = false;
	if (parser->status_code == HTTP_STATUS_CONTINUE && http->reading)
		exchange_continue(http->reading);
	if (is_interim(parser))
		return 1;
	exchange_reply_head(&queued_exchange->exchange, head_of(parser), parser->status_code,
			    parser->flags & F_CONTENT_LENGTH, http->reply_began_ns);
	drop_head(parser);
	/* 1 tells llhttp that no body follows. */
	return queued_exchange->wants_no_body || parser->status_code == HTTP_STATUS_NO_CONTENT ||
	       parser->status_code == HTTP_STATUS_NOT_MODIFIED;
}

static int on_reply_body(llhttp_t *parser, const char *at, size_t size)
{
	struct http *http = parser->data;

	if (http->queue)
		exchange_reply_bytes(&http->queue->exchange, at, size);
	return 0;
}

static int on_reply_end(llhttp_t *parser)
{
	struct http *http = parser->data;

	if (!is_interim(parser) && http->queue)
		end_oldest(http, ENDING_COMPLETE);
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

/* Parse leniently: ttft must follow whatever the server accepts. */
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

/*
 * Feeds the request line without its LF, and adds a CR if there is none, because llhttp 9 requires
 * one here even when lenient. An error stays in the parser for its next call. Returns where it
 * stopped.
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
			http->request_began = connection_byte_times(&http->connection, at);
			http->between_requests = false;
			http->in_request_line = true;
		}
		if (http->in_request_line)
			at = feed_request_line(http, at, end);

		llhttp_errno_t status = llhttp_execute(parser, at, end - at);

		if (status != HPE_PAUSED)
			return status == HPE_OK ? 0 : http->error ?: -EINVAL;
		at = llhttp_get_error_pos(parser);
		if (http->reading)
			exchange_request_end(http->reading, at);
		http->reading = NULL;
		http->between_requests = true;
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

static int feed(struct connection *connection, bool is_request, const char *data, size_t size)
{
	struct http *http = (struct http *)connection;

	warm_use(http, sizeof(*http));
	return is_request ? feed_requests(http, data, data + size) : feed_replies(http, data, size);
}

static void client_left(struct connection *connection, int64_t left_ns)
{
	for (struct queued_exchange *queued_exchange = ((struct http *)connection)->queue;
	     queued_exchange; queued_exchange = queued_exchange->next)
		exchange_left(&queued_exchange->exchange, left_ns);
}

static void shut(struct connection *connection)
{
	struct http *http = (struct http *)connection;

	llhttp_finish(&http->out.parser);
	/* Bytes that are fed later must not be read as the rest of a cut reply. */
	llhttp_reset(&http->out.parser);
	while (http->queue)
		end_oldest(http, ENDING_CUT);
}

static void close_http(struct connection *connection, enum ending ending)
{
	struct http *http = (struct http *)connection;

	while (http->queue)
		end_oldest(http, ending);
	drop_head(&http->in.parser);
	drop_head(&http->out.parser);
	share_free(&connection->socket->share, http, sizeof(*http));
}

struct connection *http1_new(struct http_socket *socket)
{
	static const struct http_version version = { feed, client_left, shut, close_http };
	struct http *http = share_allocate(&socket->share, sizeof(*http));

	http->connection = (struct connection){ &version, socket };
	http->between_requests = true;
	start_parser(http, &http->in.parser, HTTP_REQUEST, &request_callbacks);
	start_parser(http, &http->out.parser, HTTP_RESPONSE, &reply_callbacks);
	return &http->connection;
}
