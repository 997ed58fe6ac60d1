/* One TLS connection: cuts its socket's bytes into TLS records, and finds their plaintext. */
#pragma once

#include "wire/tls/framing.h"
#include "wire/tls/plaintext.h"

/* Set the first three fields, and leave the rest zero. */
struct tls_session {
	struct plaintext plaintext;
	struct pending_table *pending;
	int64_t probed_ns; /* since when its process's ciphers are probed, or UNKNOWN if never */

	bool is_unreadable; /* it wrote a record whose plaintext the probes should have seen */
	int64_t left_ns, closed_ns; /* when the peer left, and the socket closed; or 0 */

	struct direction {
		struct framing framing;
		bool offset_known;
		uint32_t next_offset;
	} directions[2]; /* reads, and writes */
	struct arrivals arrivals;
	struct arrival first_arrival; /* of the first byte of the TLS record being read */
	uint64_t records_read, records_decrypted;
	int64_t hello_ns; /* when its handshake began, or 0 if that was not seen */
	bool nonce_known;
	uint32_t nonce_bytes; /* the explicit nonce that precedes the plaintext in TLS 1.2 */
};

/* Takes a kernel record of the connection's socket. */
void tls_session_take(struct tls_session *session, const struct socket_record *record,
		      const char *data);
/* Takes a RECORD_DECRYPTED and its text, with the PENDING_READ entry that has the same tag. */
void tls_session_decrypted(struct tls_session *session, const struct pending_side *ciphertext,
			   struct socket_record call, struct bytes text);
/*
 * Call when the kernel has lost a record of any kind. If a TLS record of this connection is still
 * not decrypted, reports lost bytes now, since no later record may come to show the gap.
 */
void tls_session_suspect_loss(struct tls_session *session, int64_t now_ns);
/* The memory used to date unread and unsent bytes. The session can go on without it. */
size_t tls_session_held_bytes(const struct tls_session *session);
/* Frees that memory. */
void tls_session_clear(struct tls_session *session);
