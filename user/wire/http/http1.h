/* HTTP/1: cuts a connection into its exchanges. */
#pragma once

#include "wire/http/connection.h"

/* Requests that one connection may have open at once. */
#define MAX_PIPELINED 64

/* True if the bytes could be the start of a request. */
bool http1_starts_request(const char *data, size_t size);

/* Create it at the start of a request. Reply bytes are skipped until a reply starts. */
struct connection *http1_new(struct http_socket *socket);
