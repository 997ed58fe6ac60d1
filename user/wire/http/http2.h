/* HTTP/2: sorts the frames of one side of a connection into its streams. */
#pragma once

#include "wire/http/connection.h"

/* Streams that one connection may have open at once. Any more get no records. */
#define MAX_STREAMS 4096

/* True if the bytes could be the client's preface, from its byte seen_bytes on. */
bool http2_continues_preface(const char *data, size_t size, size_t seen_bytes);

/* Made within the preface, of which that many bytes have gone by. */
struct connection *http2_new(struct http_socket *socket, size_t seen_bytes);
/* Made anywhere later, where the bytes look like a frame. */
struct connection *http2_join(struct http_socket *socket);
/* Whether it has shown that it is HTTP/2, and more than a likeness. */
bool http2_is_confirmed(const struct connection *connection);
