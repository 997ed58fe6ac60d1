/*
 * The traced sockets: sorts the probes' records by socket, has each read as what it speaks, and
 * notices when bytes are missing. Trouble on one socket costs only that socket.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* A socket that has moved this much without being understood is muted. */
#define MAX_UNRECOGNISED_BYTES (32 * MIB)

/* Reads what may be an engine link: any socket of a front end that is not HTTP. */
struct channel_reader {
	void *context;
	void *(*open)(void *context, const struct event_sink *sink, int pid);
	/* Returns whether the socket has been understood. */
	bool (*feed)(void *channel, bool write, const char *data, size_t size, int64_t time_ns);
	void (*gap)(void *channel, int64_t time_ns);
	void (*close)(void *channel);
	size_t (*held_bytes)(const void *channel);
};

struct sockets_options {
	struct event_sink sink;
	struct channel_reader channels;
	/* Asks the kernel to copy no more from that socket. */
	void (*mute)(void *context, uint64_t socket);
	/*
	 * Called for each new TLS connection, to put probes on the ciphers of its process. Returns
	 * the time since which they have been there, or UNKNOWN to have the connection muted.
	 */
	int64_t (*probe_tls)(void *context, int pid, bool is_client);
	void *context; /* of mute and probe_tls */
};

struct sockets;

struct sockets *sockets_new(const struct sockets_options *options);
/* Returns what its budget still counts as held, which is 0 unless that has a bug. */
size_t sockets_free(struct sockets *sockets);
/* Takes a record of a socket, with or without TLS, or of a cipher's probe. */
void sockets_take(struct sockets *sockets, const struct socket_record *record, const char *data);
/*
 * Forgets sockets that closed a while ago. All records older than now_ns must have been taken.
 * had_loss says whether the kernel lost any record since the last call.
 */
void sockets_expire(struct sockets *sockets, int64_t now_ns, bool had_loss);
