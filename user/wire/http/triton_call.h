/*
 * One gRPC call to Triton's inference API: pairs requests with responses, and makes each pair an
 * exchange.
 *
 * A streaming call can have many requests open at once, and only their ids tie responses to them.
 * Clients may leave the id out or reuse it. Whenever a response could belong to more than one
 * request, those requests end as lost, so that none gets another's times.
 */
#pragma once

#include "wire/http/exchange.h"

/* Requests that one connection may have open in all its calls. Past it, a call loses its oldest. */
#define MAX_TRITON_REQUESTS 8192

enum triton_method {
	TRITON_NONE,
	TRITON_STREAM,	     /* ModelStreamInfer */
	TRITON_UNARY,	     /* ModelInfer */
	TRITON_UNKNOWN_PATH, /* the path is not known, so the call may not be to Triton at all */
	TRITON_JOINED,	     /* the same, and requests from before the trace may be open */
};

struct triton;

enum triton_method triton_method_of(const char *path);
/* head is the request's, and must outlast the call. */
struct triton *triton_new(struct connection *connection, struct head *head,
			  enum triton_method method);

/* Each of these does for a call what the like-named function in stream.h does. */
void triton_frame_begins(struct triton *triton, bool is_request);
void triton_request_bytes(struct triton *triton, const char *at, size_t size);
void triton_reply_head(struct triton *triton, const struct head *head);
void triton_reply_bytes(struct triton *triton, const char *at, size_t size);
void triton_missed_reply(struct triton *triton);
void triton_left(struct triton *triton, int64_t left_ns);
void triton_close(struct triton *triton, enum ending ending);
