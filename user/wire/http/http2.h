/*
 * HTTP/2: sorts a connection's frames into its streams.
 *
 * A connection can be joined midway. frames.h then searches for a frame boundary, hpack.h works
 * around the part of the header table that it missed, and a request whose path cannot be decoded is
 * recognised by its body.
 */
#pragma once

#include "wire/http/connection.h"

/* Streams that one connection may have open at once. Any more are ignored, with a warning. */
#define MAX_STREAMS 4096

/* True if the bytes could be the client's preface, from its byte seen_bytes on. */
bool http2_continues_preface(const char *data, size_t size, size_t seen_bytes);

/* Create it within the client's preface, of which seen_bytes have already passed. */
struct connection *http2_new(struct http_socket *socket, size_t seen_bytes);
/* Create it midway through a connection, at bytes that look like a frame. */
struct connection *http2_join(struct http_socket *socket);
/* Whether enough has been seen to rule out a chance likeness to HTTP/2. */
bool http2_is_confirmed(const struct connection *connection);
