/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* All that the kernel programs and user space share: settings, map entries and ring records. */
#pragma once

#include <linux/types.h>

#define MAX_SERVERS 64
#define MAX_PROCESSES 4096
#define MAX_PORTS 4096
#define MAX_SOCKETS 65536
#define MAX_COPY_BYTES 16384
#define PROGRAM_NAME_BYTES 16
#define MAX_UPROBE_SPECS 32 /* of all engines */
#define UPROBE_VALUES 3
#define UPROBE_ARGUMENTS 4
#define UPROBE_HOPS 2
#define UPROBE_ITEMS (MAX_COPY_BYTES / 8 - UPROBE_VALUES)
#define TLS_APPLICATION_DATA 23
#define TLS_TAG_BYTES 16
#define TLS_MAX_PAYLOAD_BYTES (16384 + 256)
#define VALUE_UNREADABLE (-0x7fffffffffffffffLL - 1)

struct probe_settings {
	__u32 pid_namespace; /* inode of the namespace in which pids are given; 0 for the host's */
	__u32 wake_bytes;    /* wake the reader once the ring holds this much */
};

/*
 * Processes, ports, sockets and records carry the tag of their server. A tag is not used again,
 * and no two servers that are traced at one time have the same slot.
 */
#define SLOT_OF(server) ((server) % MAX_SERVERS)

struct probe_counters {
	/* Records that did not reach the ring, and table entries that did not fit. */
	__u64 lost_by_slot[MAX_SERVERS];
	__u64 lost; /* those of no known server */
	__u64 has_clients;
};

struct process_state {
	__u32 server;
	__u32 front_end; /* it serves HTTP, so its other sockets may be engine links */
	__u32 is_engine; /* what it sends to other servers is not traced */
	__u32 uses_tls;
	__u32 dropped_call; /* the record of a probed call was lost, and the next has yet to say so
			     */
};

/* What to read at a function's entry. Each value is an argument, or what pointers lead to from it.
 */
struct uprobe_spec {
	struct uprobe_value {
		__u8 argument;
		__u8 bytes; /* 4 or 8, signed; 0 for no value */
		__u8 hops;
		__s32 offsets[UPROBE_HOPS];
	} values[UPROBE_VALUES];
	__u8 has_vector; /* of 8-byte items, which follow the values */
	__u8 vector_argument;
};

struct port_key {
	__u32 net_namespace;
	__u32 port;
};

enum socket_mode {
	MODE_UNDECIDED, /* copied only in a front end */
	MODE_HTTP,
	MODE_CLIENT, /* it has sent a POST */
	MODE_MUTED,  /* not copied, until a call starts like an HTTP request */
	MODE_FRAMES, /* a call began like a frame of HTTP/2, and user space is to judge */
};

struct socket_state {
	__u64 id;
	__u64 identity; /* tells a socket from a later one at the same address */
	__u32 server;
	__u32 offsets[2];    /* bytes read and written by the calls that were seen */
	__u32 first_seqs[2]; /* of a connection that opened under the trace */
	__u32 held_from_seq; /* TCP was seen holding the bytes from here */
	__u8 mode;	     /* enum socket_mode */
	__u8 tcp;
	__u8 tls;
	__u8 fresh; /* it opened under the trace */
	__u8 announced;
	__u8 used;    /* a traced process has read or written it */
	__u8 skipped; /* its last call was not copied */
	__u8 held;
	__u8 dropped; /* a record was lost or withheld, and user space has not been told yet */
	__u8 heard;   /* some record of it has reached the ring */
};

struct socket_name {
	__u64 id;
	__u64 server;
};

enum record_kind {
	RECORD_OPEN,	    /* data: struct socket_peer. offset: of the first byte, if fresh */
	RECORD_SEGMENT,	    /* length bytes from offset arrived in order; 0 is a length not known */
	RECORD_READ,	    /* data: length bytes, which start at offset */
	RECORD_WRITE,	    /* the same */
	RECORD_TRANSMITTED, /* TCP sent length held bytes from offset, at sent_ns */
	RECORD_PEER_LEFT,
	RECORD_SHUT,	 /* the server closed its side */
	RECORD_CLOSED,	 /* TCP is done with it */
	RECORD_BYPASSED, /* bytes moved without a user buffer: io_uring, sendfile, splice */
	RECORD_DROPPED,	 /* made in user space, for a socket whose last records were lost */
	RECORD_CALL, /* of no socket. offset: the recipe. data: its values and items, as __s64 */
	RECORD_EXIT, /* of no socket. sent_ns: when the process was born. data: its name */

	/* Of no socket. Their data is a struct tls_seal, and then what the cipher works on. */
	RECORD_ENCRYPTING, /* it has no tag yet */
	RECORD_ENCRYPTED,  /* only the tag, for the one with the same thread and time */
	RECORD_DECRYPTED,
};

enum record_flag {
	FLAG_AFTER_DROP = 1 << 0, /* an earlier record of this socket was lost */
	FLAG_TCP = 1 << 1,
	FLAG_FRESH = 1 << 2,
	FLAG_WINDOW_CLOSED = 1 << 3, /* this segment filled the receive window */
	FLAG_CLIENT = 1 << 4,
	FLAG_NAGLE = 1 << 5,  /* of a write: only Nagle's algorithm can be holding it */
	FLAG_TLS = 1 << 6,    /* from a second RECORD_OPEN on, which the first call brings */
	FLAG_FRAMES = 1 << 7, /* it is copied only because it may be HTTP/2 */
};

/* The authentication tag that ends a TLS record, which no other record has. */
struct tls_seal {
	__u64 tag[2];
};

struct socket_peer {
	__u8 address[16];
	__u16 family;
	__u16 port;
	__u32 local_port; /* or 0 */
};

/* Its data follows it. Offsets are TCP sequence numbers or else byte counts, and wrap. */
struct socket_record {
	__u64 time_ns;
	__u64 socket;
	__u64 sent_ns;
	__u32 server; /* 0 for a call, which only its pid places */
	__u32 pid;
	__u32 thread; /* of a read or a call, in the host's pid namespace */
	__u32 offset;
	__u32 length;
	__u32 sent_offset; /* of a TCP write: the first byte that has not left yet */
	__u32 rtt_us;	   /* of a TCP write: the least seen, or 0 */
	__u16 kind;	   /* enum record_kind */
	__u16 flags;	   /* enum record_flag */
};
