/*
 * The entry to wire/: turns the kernel's records of one server's sockets into events.
 *
 * A record passes through these stages:
 * - tls/tls.h replaces the records of a TLS socket with records of its plaintext.
 * - sockets.c finds the record's socket, and notices lost records and closed sockets.
 * - protocol.h decides what the socket speaks. HTTP goes to http/, which reads bodies with api/,
 *   codec/ and prompt/. Other bytes may be an engine channel, and go to the caller's
 * channel_reader.
 *
 * A wait for another service has no bytes, and goes straight to outbound.h.
 *
 * To mute a socket is to have the kernel stop copying its bytes, until a call on that socket starts
 * like an HTTP request. Malformed or missing bytes affect only their own socket.
 */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"
#include "wire/api/grpc_methods.h"
#include "wire/prompt/index.h"

/* A socket is muted once it has carried this many bytes in no known protocol. */
#define MAX_UNRECOGNISED_BYTES (32 * MIB)

/*
 * Reads a socket that may be an engine channel: the connection over which an engine's HTTP front
 * end talks to its scheduler. Any socket of a front end that is not HTTP is offered.
 */
struct channel_reader {
	void *context;
	void *(*open)(void *context, const struct event_sink *sink, int pid,
		      struct prompt_index *prompts);
	/* Returns true once the socket is known to be an engine channel. */
	bool (*feed)(void *channel, bool write, const char *data, size_t size, int64_t time_ns);
	void (*gap)(void *channel, int64_t time_ns); /* some of the socket's bytes were missed */
	void (*close)(void *channel);
	size_t (*held_bytes)(const void *channel); /* the memory that it uses */
	grpc_method_list *grpc_methods;		   /* of the same engines */
};

struct sockets_options {
	struct event_sink sink;
	struct channel_reader channels;
	/* Asks the kernel to mute the socket. */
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
/* Returns the bytes that the budget still counts, for tests: anything but 0 is a bug. */
size_t sockets_free(struct sockets *sockets);
/* Takes a record of a socket, with or without TLS, or of a cipher's probe. */
void sockets_take(struct sockets *sockets, const struct socket_record *record, const char *data);
/*
 * Forgets sockets that closed a while ago. All records older than now_ns must have been taken.
 * had_loss says whether the kernel lost any record since the last call.
 */
void sockets_expire(struct sockets *sockets, int64_t now_ns, bool had_loss);

struct unread {
	int64_t count, since_ns;
};

/*
 * The HTTP connections with bytes that came by until_ns, and that the server has not read. A server
 * that has frozen makes no events, so this is all that shows its new requests. http_port is a port
 * that counts even before it has had a request, or UNKNOWN.
 */
struct unread sockets_unread(const struct sockets *sockets, int64_t http_port, int64_t until_ns);
