/*
 * The filter that sockets.c puts every record through. It matches each TLS record on a socket to
 * the plaintext with the same tag, and gives the result out as the records of a socket without TLS.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* Of all connections' tls_session_held_bytes(). Past it, those that hold most go without. */
#define MAX_SESSIONS_BYTES (64 * MIB)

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
