/*
 * An exchange is one HTTP request and its reply. This turns the heads and bodies of an exchange
 * into events, whichever version of HTTP carried them.
 */
#pragma once

#include "wire/api/reply.h"
#include "wire/http/connection.h"
#include "wire/http/tenant.h"
#include "wire/prompt/text.h"

/* Holds pointers to itself, so it must not be moved after exchange_init(). */
struct exchange {
	struct connection *connection;
	int64_t number;		 /* its id in events, or 0 unless it is known to be a generation */
	struct byte_times first; /* of the request's first byte */
	/* The request's head, while its body must decide if it is a generation. */
	const struct head *undecided_head;
	struct head *kept_head; /* the copy that undecided_head points to, on a shared route */
	bool has_token;
	bool unreadable; /* the reply's body cannot be read, or has not yet proved readable */
	struct body *request_body, *reply_body;
	struct reply_reader reply;
	struct event
		other_call; /* if it is not a generation: EVENT_OTHER_CALL or EVENT_SIDE_CALL */
	bool resets_cache;  /* it is a call that empties the prefix cache */
	struct prompt_text *prompt; /* while the request's body is read, or NULL */
	struct event read;	    /* EVENT_READ, filled in as the request's body is read */
	char model[JSON_STRING_BYTES], request_id[JSON_STRING_BYTES], tenant[TENANT_BYTES];
};

void exchange_init(struct exchange *exchange, struct connection *connection,
		   struct byte_times first);

/* In these functions, at and end point into the data that the connection is being fed. */
void exchange_request_head(struct exchange *exchange, struct head *head, bool is_post);
/* For a POST whose path is not known. The head must outlast the exchange. */
void exchange_request_unknown_path(struct exchange *exchange, const struct head *head);
void exchange_request_bytes(struct exchange *exchange, const char *at, size_t size);
void exchange_request_end(struct exchange *exchange, const char *end);
/* The server sent 100 Continue. */
void exchange_continue(struct exchange *exchange);
void exchange_reply_head(struct exchange *exchange, const struct head *head, int64_t status,
			 bool has_length, int64_t began_ns);
void exchange_reply_bytes(struct exchange *exchange, const char *at, size_t size);
/* The client closed the connection, or cancelled the request. */
void exchange_left(struct exchange *exchange, int64_t left_ns);
/* Sends EVENT_END, and frees what the exchange holds. */
void exchange_end(struct exchange *exchange, enum ending ending);

/*
 * For a caller that reads bodies itself, as with gRPC: exchange_begin() numbers the exchange and
 * sends EVENT_REQUEST, and exchange_send() sends each later event.
 */
void exchange_begin(struct exchange *exchange, const struct head *head, const char *path,
		    const char *request_id);
void exchange_send(struct exchange *exchange, struct event event);
