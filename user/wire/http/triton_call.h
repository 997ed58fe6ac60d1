/* One gRPC call of Triton's: pairs its requests with their responses, and makes each an exchange.
 */
#pragma once

#include "wire/http/exchange.h"

/* Requests that one connection may have open in its calls. Past it, a call loses its oldest. */
#define MAX_TRITON_REQUESTS 8192

enum triton_method {
	TRITON_NONE,
	TRITON_STREAM,
	TRITON_UNARY,
	TRITON_UNKNOWN_PATH, /* the path is not known, and it may not be Triton's at all */
	TRITON_JOINED,	     /* the same, and it may have requests open that were not seen */
};

struct triton;

enum triton_method triton_method_of(const char *path);
/* The request's head must outlast it. */
struct triton *triton_new(struct connection *connection, struct head *head,
			  enum triton_method method);

/* These mirror those of a stream. */
void triton_frame_begins(struct triton *triton, bool is_request);
void triton_request_bytes(struct triton *triton, const char *at, size_t size);
void triton_reply_head(struct triton *triton, const struct head *head);
void triton_reply_bytes(struct triton *triton, const char *at, size_t size);
void triton_missed_reply(struct triton *triton);
void triton_left(struct triton *triton, int64_t left_ns);
void triton_close(struct triton *triton, enum ending ending);
