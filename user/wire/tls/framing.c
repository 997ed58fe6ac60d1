/* Follows TLS record headers through a stream of bytes. */
#include "wire/tls/framing.h"

#include <string.h>

/* The largest payload that TLS 1.2 allows, with compression and a block cipher. */
#define MAX_PAYLOAD_BYTES (18 * KIB)

bool framing_is_whole(const struct framing *framing)
{
	return framing->seen_bytes == TLS_HEADER_BYTES + framing_payload_bytes(framing);
}

static void keep_ends(struct framing *framing, const char *data, size_t size)
{
	size_t new_bytes = MIN(size, sizeof(framing->tail)),
	       old_bytes = sizeof(framing->tail) - new_bytes;

	if (framing->seen_bytes < sizeof(framing->head))
		memcpy(framing->head + framing->seen_bytes, data,
		       MIN(size, sizeof(framing->head) - framing->seen_bytes));
	memmove(framing->tail, framing->tail + new_bytes, old_bytes);
	memcpy(framing->tail + old_bytes, data + size - new_bytes, new_bytes);
	framing->seen_bytes += size;
}

static bool has_header(const struct framing *framing)
{
	return framing_type(framing) >= TLS_CHANGE_CIPHER && framing_type(framing) <= TLS_DATA &&
	       framing->head[1] == 3 && framing->head[2] <= 3 &&
	       framing_payload_bytes(framing) <= MAX_PAYLOAD_BYTES;
}

size_t framing_feed(struct framing *framing, const char *data, size_t size)
{
	if (framing_is_whole(framing))
		*framing = (struct framing){};

	bool in_header = framing->seen_bytes < TLS_HEADER_BYTES;
	size_t end = TLS_HEADER_BYTES + (in_header ? 0 : framing_payload_bytes(framing));

	size = MIN(size, end - framing->seen_bytes);
	keep_ends(framing, data, size);
	if (framing->seen_bytes != TLS_HEADER_BYTES || has_header(framing))
		return size;
	*framing = (struct framing){};
	return 0;
}
