/*
 * The stage before sockets.h. It joins each TLS record on a socket to the plaintext that has the
 * same tag, and passes that on as a plain socket's. Other sockets' records go through unchanged.
 */
#pragma once

#include "wire/sockets.h"

/* Of all connections' tls_session_held_bytes(). Past it, those that hold most go without. */
#define MAX_SESSIONS_BYTES (64 * MIB)

struct tls_options {
	struct sockets_options sockets;
	/*
	 * Called for each new connection. Returns since when that process's ciphers are probed, or
	 * UNKNOWN to have the connection muted.
	 */
	int64_t (*probe)(void *context, int pid, bool is_client);
	void *probe_context;
};

struct tls;

struct tls *tls_new(const struct tls_options *options);
void tls_free(struct tls *tls);
/* Takes a socket's record, or a cipher's. */
void tls_take(struct tls *tls, const struct socket_record *record, const char *data);
/* As sockets_expire(). had_loss is whether any record was lost since the last call. */
void tls_expire(struct tls *tls, int64_t now_ns, bool had_loss);
