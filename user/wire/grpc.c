#include "wire/grpc.h"

#include <stdlib.h>
#include <zlib.h>

#include "wire/body.h"

void grpc_reset(struct grpc *grpc)
{
	if (grpc->zlib)
		inflateEnd(grpc->zlib);
	free(grpc->zlib);
	grpc->zlib = NULL;
	grpc->prefix_bytes = 0;
	grpc->protobuf = (struct protobuf){ grpc->protobuf.handler, grpc->protobuf.context };
}

static bool begin_message(struct grpc *grpc)
{
	const uint8_t *prefix = grpc->prefix;

	grpc->length = (uint32_t)prefix[1] << 24 | prefix[2] << 16 | prefix[3] << 8 | prefix[4];
	grpc->left_bytes = grpc->length;
	if (prefix[0] == 1) {
		grpc->zlib = xzalloc(sizeof(*grpc->zlib));
		inflateInit2(grpc->zlib, AUTO_HEADER_WINDOW_BITS);
	}
	return prefix[0] <= 1 && grpc->length && grpc->length <= INT32_MAX;
}

static bool feed_compressed(struct grpc *grpc, const char *data, size_t size)
{
	z_stream *zlib = grpc->zlib;
	char plain[16 * KIB];
	int status;

	zlib->next_in = (unsigned char *)data;
	zlib->avail_in = size;
	do {
		zlib->next_out = (unsigned char *)plain;
		zlib->avail_out = sizeof(plain);
		status = inflate(zlib, Z_SYNC_FLUSH);
		if (zlib->total_out > MAX_INFLATED_BYTES ||
		    !protobuf_feed(&grpc->protobuf, plain, sizeof(plain) - zlib->avail_out))
			return false;
	} while (status == Z_OK && (zlib->avail_in || !zlib->avail_out));
	return status == Z_STREAM_END ||
	       (grpc->left_bytes && (status == Z_OK || status == Z_BUF_ERROR));
}

static bool feed(struct grpc *grpc, const char **at, const char *end)
{
	while (grpc->prefix_bytes < GRPC_PREFIX_BYTES && *at < end) {
		grpc->prefix[grpc->prefix_bytes++] = *(*at)++;
		if (grpc->prefix_bytes == GRPC_PREFIX_BYTES && !begin_message(grpc))
			return false;
	}
	if (*at == end)
		return true;

	const char *data = *at;
	size_t size = MIN((size_t)(end - data), grpc->left_bytes);

	*at += size;
	grpc->left_bytes -= size;
	if (grpc->zlib ? !feed_compressed(grpc, data, size) :
			 !protobuf_feed(&grpc->protobuf, data, size))
		return false;
	return grpc->left_bytes || protobuf_is_whole(&grpc->protobuf);
}

enum grpc_step grpc_read(struct grpc *grpc, const char **at, const char *end)
{
	if (grpc->is_skipping || !feed(grpc, at, end)) {
		grpc_reset(grpc);
		grpc->is_skipping = true;
		*at = end;
		return GRPC_SKIPPED;
	}
	if (grpc->prefix_bytes < GRPC_PREFIX_BYTES || grpc->left_bytes)
		return GRPC_WANTS_MORE;
	grpc_reset(grpc);
	return GRPC_MESSAGE;
}
