/*
 * Drives libcurl, and sends the events of each request.
 *
 * A server may close a kept-alive connection just as the next request goes out on it. The request
 * is then sent again. Only its last attempt gets a record, so an attempt's events are held until
 * its reply begins.
 */
#include "client/transfers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "wire/api/reply.h"

#define SPARE_DESCRIPTORS 64
#define LATE_NS (10 * NS_PER_MS)
#define STALL_NS (20 * NS_PER_MS)
/*
 * A connection that closes sooner than this after a request counts as the keep-alive race, even if
 * the request was read: a tunnel reads it although the server behind has just closed.
 */
#define MIN_DROP_NS (100 * NS_PER_MS)
#define ID_HEADER "X-Request-Id: "

/* One sending of a request. */
struct attempt {
	int64_t exchange;
	int64_t sent_ns; /* UNKNOWN until it is sent */
	int64_t dns_ns, connect_ns, tls_ns;
	bool is_on_reused_connection, was_stalled;
};

struct transfer {
	struct transfers *all;
	CURL *handle;
	struct transfer_request request;
	struct curl_slist id_header;
	char id_line[64];
	int64_t bytes, now_ns;
	struct attempt attempt;
	/* An attempt whose connection closed after a wait, with no answer. */
	struct {
		struct attempt attempt;
		int64_t closed_ns;
		int fd; /* a duplicate of its socket, or -1 if there is no such attempt */
	} unanswered;
	bool is_resent, is_answered, is_unreadable, has_last_event;
	struct reply_reader reader;
	struct body *body;
	struct transfer_result result;
	struct transfer *prev, *next;
};

struct transfers {
	const struct endpoint *endpoint;
	struct event_sink sink;
	CURLM *multi;
	int epoll_fd, stop_fd;
	int64_t curl_due_ns, started;
	int64_t polled_ns; /* when the sockets were last polled */
	bool warned_of_proxy;
	bool has_raced; /* the server has closed a connection as a request went out on it */
	uint32_t run_id;
	struct transfer *open;
	struct transfer_counts counts;
};

static void send_attempt_event(const struct transfer *transfer, const struct attempt *attempt,
			       struct event event)
{
	event.time_ns = transfer->now_ns;
	event.exchange = attempt->exchange;
	if (transfer->request.is_recorded)
		event_send(&transfer->all->sink, &event);
}

static void send_event(const struct transfer *transfer, struct event event)
{
	send_attempt_event(transfer, &transfer->attempt, event);
}

static void write_id(char *to, size_t capacity, const struct transfers *all,
		     const struct attempt *attempt)
{
	snprintf(to, capacity, "ttft-%08" PRIx32 "-%" PRId64, all->run_id, attempt->exchange);
}

static void send_request(const struct transfer *transfer, const struct attempt *attempt)
{
	const struct endpoint *endpoint = transfer->all->endpoint;
	const char *asked_model =
		document_text(document_at(transfer->request.body, "model")) ?: endpoint->model;
	char path[JSON_STRING_BYTES], peer[JSON_STRING_BYTES], model[JSON_STRING_BYTES], id[48];

	text_copy(path, sizeof(path), endpoint->path, strlen(endpoint->path));
	text_copy(peer, sizeof(peer), endpoint->peer, strlen(endpoint->peer));
	text_copy(model, sizeof(model), asked_model, strlen(asked_model));
	write_id(id, sizeof(id), transfer->all, attempt);

	const struct event events[] = {
		{ EVENT_REQUEST, .pid = getpid(),
		  .request = { peer, path, endpoint->has_user_request_id ? NULL : id, NULL, true,
			       attempt->sent_ns, attempt->sent_ns, UNKNOWN, true } },
		{ EVENT_READ, .read = { UNKNOWN, 0, transfer->bytes, true, model, NULL, UNKNOWN } },
		{ EVENT_SET_UP,
		  .set_up = { transfer->request.planned_ns, attempt->dns_ns, attempt->connect_ns,
			      attempt->tls_ns, transfer->request.asked_prompt_tokens } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		send_attempt_event(transfer, attempt, events[i]);
	if (attempt->was_stalled)
		send_attempt_event(transfer, attempt, (struct event){ EVENT_STALLED });
}

/*
 * Whether the server read the earlier attempt and later hung up, which is a failure and not the
 * keep-alive race. Closing a socket with unread data sends a reset, which poll() reports. The reset
 * can come late, so after one race every later close is assumed to be a race too.
 */
static bool server_dropped_an_attempt(const struct transfer *transfer)
{
	return !transfer->all->has_raced && transfer->unanswered.fd >= 0 &&
	       !poll(&(struct pollfd){ transfer->unanswered.fd }, 1, 0);
}

static void send_held_events(struct transfer *transfer)
{
	bool was_dropped = transfer->is_resent && server_dropped_an_attempt(transfer);

	transfer->all->has_raced |= transfer->is_resent && !was_dropped;
	if (was_dropped) {
		send_request(transfer, &transfer->unanswered.attempt);
		send_attempt_event(
			transfer, &transfer->unanswered.attempt,
			(struct event){ EVENT_END,
					.end = { .ending = ENDING_CUT,
						 .ended_ns = transfer->unanswered.closed_ns } });
	}
	send_request(transfer, &transfer->attempt);
	transfer->all->counts.resent += transfer->is_resent && transfer->request.is_recorded;
}

static void send_warning(const struct transfers *all, enum warning warning)
{
	event_send(&all->sink,
		   &(struct event){ EVENT_WARNING, clock_now_ns(), .warning = { warning } });
}

/* Each attempt has its own id, because the server may have seen the previous attempt. */
static void begin_attempt(struct transfer *transfer)
{
	char *id = stpcpy(transfer->id_line, ID_HEADER);

	transfer->attempt =
		(struct attempt){ ++transfer->all->started, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };
	write_id(id, sizeof(transfer->id_line) - strlen(ID_HEADER), transfer->all,
		 &transfer->attempt);
}

/* curl counts each time from the start of the transfer. A reused connection has none of them. */
static void read_connection_times(CURL *handle, struct attempt *attempt)
{
	curl_off_t dns_us = 0, connected_us = 0, secured_us = 0;
	long connects = 0;

	curl.easy_getinfo(handle, CURLINFO_NUM_CONNECTS, &connects);
	curl.easy_getinfo(handle, CURLINFO_NAMELOOKUP_TIME_T, &dns_us);
	curl.easy_getinfo(handle, CURLINFO_CONNECT_TIME_T, &connected_us);
	curl.easy_getinfo(handle, CURLINFO_APPCONNECT_TIME_T, &secured_us);
	attempt->is_on_reused_connection = !connects && known(attempt->sent_ns);
	if (connects && connected_us) {
		attempt->dns_ns = dns_us * NS_PER_US;
		attempt->connect_ns = (connected_us - dns_us) * NS_PER_US;
	}
	if (connects && secured_us)
		attempt->tls_ns = (secured_us - connected_us) * NS_PER_US;
}

/* curl calls this for each attempt, once there is a connection. */
/* NOLINTNEXTLINE(readability-non-const-parameter): curl's type */
static int on_sending(void *context, char *peer_ip, char *local_ip, int peer_port, int local_port)
{
	struct transfer *transfer = context;
	struct transfers *all = transfer->all;

	(void)peer_ip, (void)local_ip, (void)local_port;
	if (!all->warned_of_proxy &&
	    peer_port != strtol(strrchr(all->endpoint->peer, ':') + 1, NULL, 10)) {
		all->warned_of_proxy = true;
		send_warning(all, WARNING_BENCH_PROXY);
	}
	if (known(transfer->attempt.sent_ns)) {
		transfer->is_resent = true;
		begin_attempt(transfer);
	}
	transfer->attempt.sent_ns = clock_now_ns();
	read_connection_times(transfer->handle, &transfer->attempt);
	/* Any retry gets a new connection, since the other idle ones may be closing too. */
	curl.easy_setopt(transfer->handle, CURLOPT_FRESH_CONNECT, 1L);
	return CURL_PREREQFUNC_OK;
}

static void on_reply_event(void *context, const struct event *event)
{
	struct transfer *transfer = context;

	transfer->result.has_event |= event->kind != EVENT_IDENTITY;
	transfer->result.failed |= event->kind == EVENT_ERROR;
	transfer->has_last_event |= event->kind == EVENT_FINISH && !known(event->finish.choice);
	if (event->kind == EVENT_USAGE) {
		transfer->result.prompt_tokens =
			MAX(transfer->result.prompt_tokens, event->usage.prompt_tokens);
		transfer->result.output_tokens =
			MAX(transfer->result.output_tokens, event->usage.output_tokens);
	}
	send_event(transfer, *event);
}

static struct json on_value(void *context, const struct body_value *value)
{
	struct transfer *transfer = context;

	return reply_read(&transfer->reader, value, &(struct event){});
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
	struct transfer *transfer = context;
	long *status = &transfer->result.status;

	(void)one;
	/* A proxy's answer to CONNECT comes before the request is sent. */
	if (!known(transfer->attempt.sent_ns) || transfer->is_answered || size > strlen("\r\n") ||
	    (*line != '\r' && *line != '\n'))
		return size;
	curl.easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, status);
	if (*status < 200)
		return size;

	char *type = NULL;

	curl.easy_getinfo(transfer->handle, CURLINFO_CONTENT_TYPE, &type);
	transfer->is_answered = true;
	transfer->result.is_unstreamed =
		*status < 300 && type && strcasestr(type, "application/json");
	transfer->now_ns = clock_now_ns();
	send_held_events(transfer);
	send_event(transfer,
		   (struct event){ EVENT_REPLY,
				   .reply = { *status, transfer->result.is_unstreamed ? 0 : UNKNOWN,
					      transfer->now_ns } });
	if (*status < 300)
		transfer->body = body_new(NULL, REPLY_JSON_DEPTH, false, on_value, transfer);
	return size;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
	struct transfer *transfer = context;
	char *reply = transfer->result.reply;

	(void)one;
	transfer->now_ns = clock_now_ns();
	if (!*reply || !transfer->body)
		text_copy(reply + strlen(reply), sizeof(transfer->result.reply) - strlen(reply),
			  data, size);
	if (transfer->body && !transfer->is_unreadable)
		transfer->is_unreadable = body_feed(transfer->body, data, size);
	return size;
}

/* Keeps the socket, which will show whether the server read the request or reset it unread. */
static void keep_closing_socket(CURL *handle, curl_socket_t fd)
{
	char *private = NULL;

	curl.easy_getinfo(handle, CURLINFO_PRIVATE, &private);

	struct transfer *transfer = (struct transfer *)private;

	if (!transfer || transfer->is_answered || transfer->is_resent ||
	    transfer->unanswered.fd >= 0 || !transfer->attempt.is_on_reused_connection ||
	    clock_now_ns() - transfer->attempt.sent_ns < MIN_DROP_NS)
		return;
	transfer->unanswered.attempt = transfer->attempt;
	transfer->unanswered.closed_ns = clock_now_ns();
	transfer->unanswered.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static int on_socket(CURL *handle, curl_socket_t fd, int wanted, void *context, void *own)
{
	const struct transfers *all = context;
	struct epoll_event event = { (wanted & CURL_POLL_IN ? EPOLLIN : 0) |
					     (wanted & CURL_POLL_OUT ? EPOLLOUT : 0),
				     .data.fd = fd };

	(void)own;
	if (wanted == CURL_POLL_REMOVE) {
		epoll_ctl(all->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
		keep_closing_socket(handle, fd);
	} else if (epoll_ctl(all->epoll_fd, EPOLL_CTL_MOD, fd, &event)) {
		epoll_ctl(all->epoll_fd, EPOLL_CTL_ADD, fd, &event);
	}
	return 0;
}

static int on_timer(CURLM *multi, long after_ms, void *context)
{
	(void)multi;
	((struct transfers *)context)->curl_due_ns =
		after_ms < 0 ? INT64_MAX : clock_now_ns() + after_ms * NS_PER_MS;
	return 0;
}

static size_t raise_descriptor_limit(void)
{
	size_t limit = file_raise_limit();

	limit = MIN(limit, 3 * (size_t)MAX_TRANSFERS);
	/* A transfer needs up to three descriptors: two more while it resolves its host. */
	return MAX(MAX(limit, SPARE_DESCRIPTORS) - SPARE_DESCRIPTORS, 3) / 3;
}

struct transfers *transfers_new(const struct endpoint *endpoint, struct event_sink sink,
				int stop_fd)
{
	struct transfers *all = xzalloc(sizeof(*all));

	*all = (struct transfers){ endpoint,	      sink,
				   curl.multi_init(), epoll_create1(EPOLL_CLOEXEC),
				   stop_fd,	      INT64_MAX };
	all->counts.max_open = raise_descriptor_limit();
	if (getrandom(&all->run_id, sizeof(all->run_id), 0) < 0)
		all->run_id = (uint32_t)clock_now_ns();
	curl.multi_setopt(all->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
	curl.multi_setopt(all->multi, CURLMOPT_SOCKETDATA, all);
	curl.multi_setopt(all->multi, CURLMOPT_TIMERFUNCTION, on_timer);
	curl.multi_setopt(all->multi, CURLMOPT_TIMERDATA, all);
	curl.multi_setopt(all->multi, CURLMOPT_MAXCONNECTS, (long)all->counts.max_open);
	return all;
}

static void transfer_free(struct transfer *transfer)
{
	struct transfers *all = transfer->all;

	DL_DELETE(all->open, transfer);
	all->counts.open--;
	curl.multi_remove_handle(all->multi, transfer->handle);
	curl.easy_cleanup(transfer->handle);
	if (transfer->unanswered.fd >= 0)
		close(transfer->unanswered.fd);
	json_object_put(transfer->request.body);
	body_free(transfer->body);
	free(transfer);
}

void transfers_free(struct transfers *transfers)
{
	struct transfer *transfer, *next;

	DL_FOREACH_SAFE (transfers->open, transfer, next) {
		transfer->now_ns = clock_now_ns();
		if (known(transfer->attempt.sent_ns) && !transfer->is_answered)
			send_held_events(transfer);
		transfer_free(transfer);
	}
	curl.multi_cleanup(transfers->multi);
	close(transfers->epoll_fd);
	free(transfers);
}

static void check_length(struct length_misses *misses, int64_t expected, int64_t reported)
{
	if (expected <= 0 || reported < 0 || reported == expected)
		return;
	misses->count++;
	misses->most_tokens = MAX(misses->most_tokens, llabs(reported - expected));
}

static void transfer_end(struct transfer *transfer, CURLcode code)
{
	struct transfer_counts *counts = &transfer->all->counts;
	struct transfer_result *result = &transfer->result;

	transfer->now_ns = clock_now_ns();
	if (!known(transfer->attempt.sent_ns))
		read_connection_times(transfer->handle, &transfer->attempt);
	if (!transfer->is_answered)
		send_held_events(transfer);
	/* Some servers close after the stream's last event, and never end the HTTP body. */
	if (transfer->has_last_event && (code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR))
		code = CURLE_OK;
	if (transfer->body && !code && !transfer->is_unreadable)
		body_finish(transfer->body);
	send_event(transfer, (struct event){ EVENT_END, .end = { code ? ENDING_CUT :
								 transfer->is_unreadable ?
									ENDING_LOST :
									ENDING_COMPLETE } });
	result->code = code;
	result->failed |= code || result->status >= 300;
	if (!result->failed) {
		check_length(&counts->prompt_misses, transfer->request.expected_prompt_tokens,
			     result->prompt_tokens);
		check_length(&counts->output_misses, transfer->request.expected_output_tokens,
			     result->output_tokens);
	}
	counts->last = *result;
	counts->ended += transfer->request.is_recorded;
	if (transfer->request.is_recorded && result->failed && !counts->failed++)
		counts->first_failure = *result;
	transfer_free(transfer);
}

/* curl resends by itself if it finds the connection closed by reading, but not by writing. */
static bool needs_resending(const struct transfer *transfer, CURLcode code)
{
	return code == CURLE_SEND_ERROR && transfer->attempt.is_on_reused_connection &&
	       !transfer->is_answered;
}

static void resend(struct transfer *transfer)
{
	transfer->attempt.is_on_reused_connection = false;
	curl.multi_remove_handle(transfer->all->multi, transfer->handle);
	curl.multi_add_handle(transfer->all->multi, transfer->handle);
}

static void run_curl(struct transfers *all, curl_socket_t fd, int happened)
{
	int count;

	curl.multi_socket_action(all->multi, fd, happened, &count);
	for (const CURLMsg *message; (message = curl.multi_info_read(all->multi, &count));) {
		char *transfer;

		curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		if (needs_resending((struct transfer *)transfer, message->data.result))
			resend((struct transfer *)transfer);
		else
			transfer_end((struct transfer *)transfer, message->data.result);
	}
}

static void run_curl_timer(struct transfers *all)
{
	if (all->curl_due_ns > clock_now_ns())
		return;
	all->curl_due_ns = INT64_MAX;
	run_curl(all, CURL_SOCKET_TIMEOUT, 0);
}

void transfers_start(struct transfers *transfers, const struct transfer_request *request)
{
	const struct endpoint *endpoint = transfers->endpoint;
	struct transfer *transfer = xzalloc(sizeof(*transfer));
	CURL *handle = curl.easy_init();
	size_t size;
	const char *body = json_object_to_json_string_length(request->body,
							     JSON_C_TO_STRING_NOSLASHESCAPE, &size);

	*transfer = (struct transfer){ transfers,
				       handle,
				       *request,
				       { transfer->id_line, endpoint->headers },
				       .bytes = (int64_t)size,
				       .unanswered.fd = -1 };
	transfer->result.prompt_tokens = transfer->result.output_tokens = UNKNOWN;
	transfer->reader =
		(struct reply_reader){ endpoint->api_route, { on_reply_event, transfer } };
	begin_attempt(transfer);
	endpoint_configure(endpoint, handle);
	curl.easy_setopt(handle, CURLOPT_HTTPHEADER,
			 endpoint->has_user_request_id ? endpoint->headers : &transfer->id_header);
	curl.easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
	curl.easy_setopt(handle, CURLOPT_POSTFIELDS, body);
	curl.easy_setopt(handle, CURLOPT_PRIVATE, transfer);
	curl.easy_setopt(handle, CURLOPT_PREREQFUNCTION, on_sending);
	curl.easy_setopt(handle, CURLOPT_PREREQDATA, transfer);
	curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
	curl.easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
	curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_data);
	curl.easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
	DL_APPEND(transfers->open, transfer);
	transfers->counts.open++;
	transfers->counts.recorded += request->is_recorded;
	transfers->counts.sent_late +=
		request->is_recorded && clock_now_ns() - request->planned_ns > LATE_NS;
	curl.multi_add_handle(transfers->multi, handle);
	run_curl_timer(transfers);
}

/* Marks the open requests if bench itself stalled: blocked on output, stopped, or off the CPU. */
static void mark_if_stalled(struct transfers *all, int64_t took_ns)
{
	if (took_ns < STALL_NS || !all->open || !all->open->request.is_recorded)
		return;
	send_warning(all, WARNING_BENCH_BUSY);
	for (struct transfer *transfer = all->open; transfer; transfer = transfer->next) {
		transfer->now_ns = clock_now_ns();
		transfer->attempt.was_stalled |= known(transfer->attempt.sent_ns);
		if (transfer->is_answered)
			send_event(transfer, (struct event){ EVENT_STALLED });
	}
}

bool transfers_wait(struct transfers *transfers, int64_t until_ns)
{
	struct pollfd fds[] = { { transfers->epoll_fd, POLLIN }, { transfers->stop_fd, POLLIN } };
	int64_t slept_ns = clock_now_ns(), busy_ns = slept_ns - transfers->polled_ns;
	int64_t left_ns = MAX(MIN(until_ns, transfers->curl_due_ns) - slept_ns, 0);
	struct epoll_event ready[64];

	/* epoll's own timeout is in whole milliseconds. */
	ppoll(fds, ARRAY_SIZE(fds), &(struct timespec){ left_ns / NS_PER_S, left_ns % NS_PER_S },
	      NULL);
	transfers->polled_ns = clock_now_ns();
	mark_if_stalled(transfers, MAX(busy_ns, transfers->polled_ns - slept_ns - left_ns));

	int count =
		fds[0].revents ? epoll_wait(transfers->epoll_fd, ready, ARRAY_SIZE(ready), 0) : 0;

	for (int i = 0; i < count; i++)
		run_curl(transfers, ready[i].data.fd,
			 (ready[i].events & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
				 (ready[i].events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
				 (ready[i].events & EPOLLERR ? CURL_CSELECT_ERR : 0));
	run_curl_timer(transfers);
	return !fds[1].revents;
}

struct transfer_counts *transfers_counts(struct transfers *transfers)
{
	return &transfers->counts;
}
