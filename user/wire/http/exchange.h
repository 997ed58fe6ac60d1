/* One request and its reply, however they are framed: from their heads and bodies to events. */
#pragma once

#include "wire/http/connection.h"
#include "wire/api/reply.h"
#include "wire/http/headers.h"

/* It must not move once it is in use. */
struct exchange {
	struct connection *connection;
	int64_t number; /* 0 for one that gets no events */
	struct byte_times first;
	const struct head *undecided_head; /* the request's, until its body shows a generation */
	struct head *kept_head;		   /* a copy for that, if the path is a shared one */
	bool has_token;
	bool unreadable; /* for all that is known: HTTP/2 can hide the reply's encoding */
	struct body *request_body, *reply_body;
	struct reply_reader reply;
	struct event other_call; /* for one that gets no others */
	struct repeat repeat;
	struct event read; /* filled in as the request's body goes by */
	char model[JSON_STRING_BYTES], request_id[JSON_STRING_BYTES];
};

void exchange_init(struct exchange *exchange, struct connection *connection,
		   struct byte_times first);

/* Bytes and ends are among those that the connection is being fed. */
void exchange_request_head(struct exchange *exchange, struct head *head, bool is_post);
/* For a POST whose path is not known. The head must outlast the exchange. */
void exchange_request_unknown_path(struct exchange *exchange, const struct head *head);
void exchange_request_bytes(struct exchange *exchange, const char *at, size_t size);
void exchange_request_end(struct exchange *exchange, const char *end);
/* The server has said 100 Continue. */
void exchange_continue(struct exchange *exchange);
void exchange_reply_head(struct exchange *exchange, const struct head *head, int64_t status,
			 bool has_length, int64_t began_ns);
void exchange_reply_bytes(struct exchange *exchange, const char *at, size_t size);
void exchange_left(struct exchange *exchange, int64_t left_ns);
/* Frees all that it holds. */
void exchange_end(struct exchange *exchange, enum ending ending);

/* For bodies that are not JSON: gives it a record, and sends the events that the caller makes. */
void exchange_begin(struct exchange *exchange, const struct head *head, const char *path,
		    const char *request_id);
void exchange_send(struct exchange *exchange, struct event event);
