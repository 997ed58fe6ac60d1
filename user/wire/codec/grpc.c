/* Reads gRPC's length-prefixed messages, and feeds each to a protobuf walker. */
#include "wire/codec/grpc.h"

#include <errno.h>

void grpc_reset(struct grpc *grpc)
{
	inflater_free(grpc->inflater);
	grpc->inflater = NULL;
	grpc->prefix_bytes = 0;
	grpc->protobuf = (struct protobuf){ grpc->protobuf.handler, grpc->protobuf.context };
}

static bool begin_message(struct grpc *grpc)
{
	const uint8_t *prefix = grpc->prefix;

	grpc->length = (uint32_t)prefix[1] << 24 | prefix[2] << 16 | prefix[3] << 8 | prefix[4];
	grpc->left_bytes = grpc->length;
	if (prefix[0] == 1)
		grpc->inflater = inflater_new(grpc->share);
	return prefix[0] <= 1 && grpc->length && grpc->length <= INT32_MAX;
}

static int take_inflated(void *protobuf, const char *inflated, size_t size)
{
	return protobuf_feed(protobuf, inflated, size) ? 0 : -EINVAL;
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
	if (grpc->inflater ?
		    inflater_feed(grpc->inflater, data, size, take_inflated, &grpc->protobuf) :
		    take_inflated(&grpc->protobuf, data, size))
		return false;
	return grpc->left_bytes || (protobuf_is_whole(&grpc->protobuf) &&
				    (!grpc->inflater || inflater_is_whole(grpc->inflater)));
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
