/*
 * TLS matching: the filter that turns the records of a TLS socket into records of its plaintext.
 *
 * ttft has no keys. It sees each TLS record twice: as ciphertext in a socket's read or write, and
 * as plaintext at uprobes on OpenSSL's cipher functions. The cipher does not know which socket a
 * record belongs to, and neither the thread nor an SSL pointer tells reliably. But every TLS record
 * ends in a 16-byte authentication tag that is unique in practice, and both sides see the tag. So
 * the two sides are matched by tag and pid:
 * - Sending: RECORD_ENCRYPTING brings the plaintext, and RECORD_ENCRYPTED from the same thread
 *   brings its tag. The plaintext waits in pending.h until a socket writes a TLS record that ends
 *   in that tag.
 * - Receiving: a socket reads a TLS record, which waits in pending.h with its socket and arrival
 *   times until RECORD_DECRYPTED brings plaintext with that tag.
 *
 * framing.h finds the TLS records in a socket's bytes, session.h does the matching for one
 * connection, and plaintext.h makes the records that later stages read. A TLS record that finds no
 * plaintext is passed on as lost bytes, so its connection's open requests are lost and no other
 * connection is affected.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* The limit on the sum of tls_session_held_bytes(). Past it, the largest sessions are cleared. */
#define MAX_SESSIONS_BYTES (64 * MIB)

/* Where the filter sends the records that it makes. */
struct plaintext_sink {
	void (*take)(void *context, const struct socket_record *record, const char *data);
	void *context;
};

struct tls_options {
	struct plaintext_sink plaintext;
	struct event_sink warnings;
	/* These three are mute, probe_tls and context of struct sockets_options. */
	void (*mute)(void *context, uint64_t socket);
	int64_t (*probe)(void *context, int pid, bool is_client);
	void *context;
};

struct tls;

struct tls *tls_new(const struct tls_options *options);
void tls_free(struct tls *tls);
/* Returns true if the record was a cipher's or a TLS socket's. The caller handles any other. */
bool tls_filter(struct tls *tls, const struct socket_record *record, const char *data);
/*
 * Holds back a socket's plaintext until it starts like an HTTP request. The kernel sees only
 * ciphertext, so it could not tell when to unmute. Returns false if the socket has no TLS.
 */
bool tls_mute(struct tls *tls, uint64_t socket);
/* As sockets_expire(). */
void tls_expire(struct tls *tls, int64_t now_ns, bool had_loss);
