/* Finds where TLS records begin and end in one direction of a socket. */
#pragma once

#include "base/base.h"
#include "bpf/records.h"

#define TLS_HEADER_BYTES 5
#define TLS_NONCE_BYTES 8

enum tls_type { TLS_CHANGE_CIPHER = 20, TLS_ALERT, TLS_HANDSHAKE, TLS_DATA };

/* Keeps only the two ends of the current TLS record. All zeros means between two records. */
struct framing {
	uint32_t seen_bytes;
	uint8_t head[TLS_HEADER_BYTES + TLS_NONCE_BYTES];
	uint8_t tail[TLS_TAG_BYTES];
};

static inline enum tls_type framing_type(const struct framing *framing)
{
	return framing->head[0];
}

static inline uint32_t framing_payload_bytes(const struct framing *framing)
{
	return framing->head[3] << 8 | framing->head[4];
}

/* Whether the last framing_feed() ended a record. head and tail are valid until the next feed. */
bool framing_is_whole(const struct framing *framing);
/* Takes bytes up to the end of one record. Returns how many, or 0 if they are not TLS. */
size_t framing_feed(struct framing *framing, const char *data, size_t size);
