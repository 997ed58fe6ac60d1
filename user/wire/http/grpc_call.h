/*
 * One gRPC call with one request, as api/grpc_methods.h describes them. A generation becomes the
 * stream's exchange, and an abort abandons the calls that it names on the same connection.
 *
 * On a connection from before the trace the path may be unknown. The request is then a generation
 * if it has the shape of a known method's. Several methods can fit, so the first response is read
 * in the format of each, and the one in which it makes sense is kept.
 */
#pragma once

#include "wire/http/exchange.h"

struct grpc_call;

/* method is NULL if the path is unknown. The exchange and the request's head must outlast it. */
struct grpc_call *grpc_call_new(struct exchange *exchange, struct head *head,
				const struct grpc_method *method);

/* Each of these does for a call what the like-named function in stream.h does. */
void grpc_call_request_bytes(struct grpc_call *call, const char *at, size_t size);
void grpc_call_reply_head(struct grpc_call *call, const struct head *head, int64_t began_ns);
void grpc_call_reply_bytes(struct grpc_call *call, const char *at, size_t size);
/* Ends the exchange, if there is one, and frees the call. */
void grpc_call_close(struct grpc_call *call, enum ending ending);
