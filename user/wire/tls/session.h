/* One TLS connection: cuts its socket's bytes into records, and finds each one's plaintext. */
#pragma once

#include "wire/tls/framing.h"
#include "wire/tls/plain.h"

/* Its owner sets up the first three, and leaves the rest zero. */
struct channel {
	struct plain plain;
	struct halves *halves;
	int64_t probed_ns; /* since when its process's ciphers are; UNKNOWN if they are not */

	bool is_unreadable; /* it wrote what the probes should have explained, and did not */
	int64_t left_ns, closed_ns;

	struct direction {
		struct framing framing;
		bool offset_known;
		uint32_t next_offset;
	} directions[2]; /* reads, and writes */
	struct arrivals arrivals;
	struct arrival first_arrival; /* of the record that is being read */
	uint64_t records_read, records_decrypted;
	int64_t hello_ns; /* 0 if its handshake was not seen */
	bool nonce_known;
	uint32_t nonce_bytes; /* before the plaintext, in TLS 1.2 */
};

/* Takes a record of its socket. */
void channel_take(struct channel *channel, const struct socket_record *record, const char *data);
/* Takes a RECORD_DECRYPTED, with the half that it left when it read that record. */
void channel_decrypted(struct channel *channel, const struct half *wire, struct socket_record call,
		       struct bytes text);
/* Some record was lost. A gap shows at the next one, but that may have been its last. */
void channel_suspect_loss(struct channel *channel, int64_t now_ns);
/* What it holds to date segments that are unread or unsent. It can go on without them. */
size_t channel_held_bytes(const struct channel *channel);
void channel_clear(struct channel *channel);
