/*
 * Makes, for one TLS connection, the records that a socket without TLS would have given. Their
 * offsets count bytes of plaintext, and their times are those of the real socket.
 */
#pragma once

#include "wire/tls/pending.h"
#include "wire/tls/tls.h"

/* How many unsent TLS records are followed. A token in a later one gets no time of transmission. */
#define MAX_HELD_RECORDS 1024

/* Set sink and base, and leave the rest zero. */
struct plaintext {
	struct plaintext_sink sink;
	struct socket_record base;	   /* the fields that all of its records share */
	bool is_muted;			   /* see tls_mute() */
	uint32_t offsets[2];		   /* of the next read, and of the next write */
	int64_t window_closed_ns, read_ns; /* of the last segment, and the last read */
	struct buffer held; /* TLS records that were written, and that TCP has not sent yet */
};

/* Sends a record that has no data, such as RECORD_DROPPED. */
void plaintext_notify(struct plaintext *plaintext, enum record_kind kind, int64_t time_ns);
/* Takes the RECORD_OPEN with which the kernel says that the socket has TLS. */
void plaintext_open(struct plaintext *plaintext, const struct socket_record *open,
		    const char *peer);
/* Sends a decrypted record's segments and its read. call gives the process, thread and time. */
void plaintext_read(struct plaintext *plaintext, const struct socket_record *call,
		    const struct pending_side *ciphertext, struct bytes text);
/* call is the write that held the TLS record's last byte, which is at last_offset on the socket. */
void plaintext_write(struct plaintext *plaintext, const struct socket_record *call,
		     uint32_t last_offset, struct bytes text);
/* Translates a RECORD_TRANSMITTED from the socket's offsets to the plaintext's. */
void plaintext_transmitted(struct plaintext *plaintext, const struct socket_record *sent);
