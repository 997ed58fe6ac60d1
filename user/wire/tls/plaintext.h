/*
 * One TLS connection, retold as the records that a plain socket would have given. Offsets count
 * plaintext, and times stay those of the real socket.
 */
#pragma once

#include "wire/tls/pending.h"
#include "wire/tls/tls.h"

/* Records that TCP is holding back. A token in a later one gets no time of departure. */
#define MAX_HELD_RECORDS 1024

/* Its owner sets the first two, and leaves the rest zero. */
struct plaintext {
	struct plaintext_sink sink;
	struct socket_record base; /* what all of its records share */
	bool is_muted;		   /* as in the kernel: until a call starts like a request */
	uint32_t offsets[2];	   /* of the next read, and write */
	int64_t window_closed_ns, read_ns;
	struct buffer held;
};

/* A record that has no data. */
void plaintext_notify(struct plaintext *plaintext, enum record_kind kind, int64_t time_ns);
/* Takes the RECORD_OPEN with which the kernel says that the socket has TLS. */
void plaintext_open(struct plaintext *plaintext, const struct socket_record *open,
		    const char *peer);
/* call gives the process, the thread and the time. */
void plaintext_read(struct plaintext *plaintext, const struct socket_record *call,
		    const struct pending *ciphertext, struct bytes text);
/* call is the write that held the record's last byte, which is at last_offset on the socket. */
void plaintext_write(struct plaintext *plaintext, const struct socket_record *call,
		     uint32_t last_offset, struct bytes text);
void plaintext_transmitted(struct plaintext *plaintext, const struct socket_record *sent);
