/* Writes HTTP/2 on the rig's current connection, with header blocks from nghttp2's deflater. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "tests/unit/rig.h"

enum sender { CLIENT, SERVER };

#define END_STREAM NGHTTP2_FLAG_END_STREAM
/* Names and values in turn. */
#define HEADERS_OF(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define POST_TO(path) HEADERS_OF(":method", "POST", ":path", path)
#define STATUS(code) HEADERS_OF(":status", code)

extern struct peers {
	bool is_unseen; /* while set, what the peers send is hidden from the rig */
	nghttp2_hd_deflater *deflaters[2];
} peers;

/* Starts the rig with one connection. If midway is set, it was opened before the trace. */
void h2_start(bool midway, size_t piece_bytes);
void h2_finish(double ms);

void h2_bytes(double ms, enum sender sender, const void *data, size_t size);
void h2_frame(double ms, enum sender sender, int type, int flags, uint32_t stream, const void *data,
	      size_t size);
/* Returns the size of the block. */
size_t h2_deflate(enum sender sender, const char *const *headers, uint8_t *to, size_t capacity);
void h2_headers(double ms, enum sender sender, int flags, uint32_t stream,
		const char *const *headers);
void h2_data(double ms, enum sender sender, int flags, uint32_t stream, const char *text);
void h2_reset(double ms, enum sender sender, uint32_t stream);
/* The index of the record with that request id. */
size_t record_named(const char *request_id);
