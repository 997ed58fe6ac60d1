/* One TLS connection: cuts its socket's bytes into records, and finds each one's plaintext. */
#pragma once

#include "wire/tls/framing.h"
#include "wire/tls/plaintext.h"

/* Its owner sets up the first three, and leaves the rest zero. */
struct tls_session {
	struct plaintext plaintext;
	struct pending_table *pending;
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
void tls_session_take(struct tls_session *session, const struct socket_record *record,
		      const char *data);
/* Takes a RECORD_DECRYPTED, with the half that it left when it read that record. */
void tls_session_decrypted(struct tls_session *session, const struct pending *ciphertext,
			   struct socket_record call, struct bytes text);
/* Some record was lost. A gap shows at the next one, but that may have been its last. */
void tls_session_suspect_loss(struct tls_session *session, int64_t now_ns);
/* What it holds to date segments that are unread or unsent. It can go on without them. */
size_t tls_session_held_bytes(const struct tls_session *session);
void tls_session_clear(struct tls_session *session);
