/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Everything that sockets.bpf.c and user space share: settings, map entries and ring records. */
#pragma once

#include <linux/types.h>

#define MAX_SERVERS 64
#define MAX_PROCESSES 4096
#define MAX_PORTS 4096
#define MAX_SOCKETS 65536
#define MAX_COPY_BYTES 16384
#define PROGRAM_NAME_BYTES 16
#define MAX_UPROBE_SPECS 32 /* for all engines together */
#define UPROBE_VALUES 3
#define UPROBE_ARGUMENTS 4
#define UPROBE_HOPS 2
#define UPROBE_VECTORS 2 /* with both, the first value is the count of the first one's items */
#define UPROBE_ITEMS (MAX_COPY_BYTES / 8 - UPROBE_VALUES)
#define TLS_APPLICATION_DATA 23
#define TLS_TAG_BYTES 16
#define TLS_MAX_PAYLOAD_BYTES (16384 + 256)
#define VALUE_UNREADABLE (-0x7fffffffffffffffLL - 1)

/*
 * Most calls and segments on a host are not a traced server's, and a hash table is slow to say so.
 * So each table on that path has an array of hints, which is set at HINT_OF(key) before a key is
 * added, and is never cleared.
 */
#define HINTS 16384
#define HINT_OF(key) ((__u32)(key) % HINTS)

struct probe_settings {
	__u32 pid_namespace; /* inode of ttft's pid namespace, or 0 for the host's */
	__u32 wake_bytes;    /* wake the parser once the ring holds this much */
	__u32 tick_ns;	     /* the length of a jiffy */
};

/*
 * Each traced server has a number called its tag, which its processes, ports, sockets and records
 * carry in a field named server. Tags are never reused. A tag also gives the server's slot, an
 * index that is unique among the servers being traced at one time.
 */
#define SLOT_OF(server) ((server) % MAX_SERVERS)

struct probe_counters {
	/* Records that did not reach the ring, and table entries that did not fit. */
	__u64 lost_by_slot[MAX_SERVERS];
	__u64 lost; /* losses whose server is not known */
	/* Set once any traced process has made a call as a client. */
	__u64 has_clients;
	/* By the low byte of its id: set once a main thread's process has called another service.
	 */
	__u8 may_be_caller[256];
};

/* Whose waits for other services are timed: see outbound.bpf.h. */
enum process_role {
	ROLE_NONE,
	ROLE_FRONT_END,
	ROLE_STEPS, /* a scheduler or a worker, whose main thread runs the steps */
};

struct process_state {
	__u32 server;
	__u32 front_end; /* it serves HTTP, so its other sockets may be engine channels */
	__u32 is_engine; /* part of an engine, whose calls to other servers are not traced */
	__u32 uses_tls;
	__u32 dropped_call; /* a probed call's record was lost; the next one is to report that */
	__u16 role;	    /* enum process_role */
	__s16 rank;	    /* its data-parallel rank, or -1 */
};

/*
 * Says what a uprobe reads at a function's entry. Each value starts as an argument. Each hop then
 * adds an offset and follows the pointer.
 */
struct uprobe_spec {
	struct uprobe_value {
		__u8 argument;
		__u8 bytes; /* 4 or 8, signed; 0 for no value */
		__u8 hops;
		__s32 offsets[UPROBE_HOPS];
	} values[UPROBE_VALUES];
	/* The items of these std::vectors are sent after the values. Two must hold pointers. */
	__u8 vector_count;
	__u8 vector_arguments[UPROBE_VECTORS];
	/* An item is a std::shared_ptr, and not an 8-byte number. Its object's first 8 are sent. */
	__u8 holds_pointers;
};

struct port_key {
	__u32 net_namespace;
	__u32 port;
};

enum socket_mode {
	MODE_UNDECIDED, /* copied only if the process is a front end */
	MODE_HTTP,
	MODE_CLIENT, /* the traced process has sent a request on it */
	MODE_MUTED,  /* not copied until a read starts like an HTTP request */
	MODE_FRAMES, /* may be HTTP/2 in mid-connection; the parser decides */
};

/* Whether a socket leads to another service, and if so how far its call has got. */
enum service_state { SERVICE_UNKNOWN, SERVICE_NONE, SERVICE_IDLE, SERVICE_ASKED, SERVICE_ANSWERED };

struct socket_state {
	__u64 id;
	__u64 identity;	 /* distinguishes sockets that reuse one kernel address */
	__u64 called_ns; /* the last write to a service, or the last read of its reply */
	__u32 server;
	__u32 offsets[2];    /* bytes read and written by the calls that were seen */
	__u32 first_seqs[2]; /* initial sequence numbers (read, write), if fresh */
	__u32 held_from_seq; /* first byte that was written but not yet transmitted */
	__u32 seen_mutes;    /* mute_count, when it was last looked for among the mutes */
	__u8 mode;	     /* enum socket_mode */
	__u8 tcp;
	__u8 tls;
	__u8 fresh;	    /* the connection opened after the trace began */
	__u8 announced;	    /* its RECORD_OPEN has been sent */
	__u8 used;	    /* a traced process has read or written it */
	__u8 skipped;	    /* its last call was not copied */
	__u8 held;	    /* TCP has yet to transmit some written bytes */
	__u8 dropped;	    /* a record was lost or withheld, and the parser does not know yet */
	__u8 has_delivered; /* at least one of its records has reached the ring */
	__u8 service;	    /* enum service_state */
	__u8 is_datagram;   /* such a socket is followed only for its calls to a service */
};

/* Identifies a socket to the parser. */
struct socket_name {
	__u64 id;
	__u64 server;
};

enum record_kind {
	RECORD_OPEN,	    /* data: struct socket_peer. offset: the first byte's, if fresh */
	RECORD_SEGMENT,	    /* length bytes from offset arrived in order; 0 if unknown */
	RECORD_READ,	    /* data: length bytes, which start at offset */
	RECORD_WRITE,	    /* like RECORD_READ */
	RECORD_TRANSMITTED, /* TCP sent length held bytes from offset, at sent_ns */
	RECORD_PEER_LEFT,
	RECORD_SHUT,	 /* the server closed its side */
	RECORD_CLOSED,	 /* TCP has closed the socket */
	RECORD_BYPASSED, /* bytes moved without a user buffer: io_uring, sendfile, splice */
	RECORD_DROPPED,	 /* made in user space, for a socket whose last records were lost */
	RECORD_CALL,	 /* no socket. offset: the spec's index. data: __s64 values, then items */
	RECORD_EXIT,	 /* no socket. sent_ns: when the process started. data: its name */

	/* These have no socket. Their data is a struct tls_seal and then the plaintext. */
	RECORD_ENCRYPTING, /* the plaintext, whose tag is not known yet */
	RECORD_ENCRYPTED,  /* the tag for the RECORD_ENCRYPTING with the same thread and time */
	RECORD_DECRYPTED,

	/* These have no socket either. */
	RECORD_SERVICE_WAIT, /* it began at sent_ns. data: a struct service_wait_record */
	RECORD_LISTEN,	     /* a process opened a TCP port. sent_ns: when the process started */
};

enum record_flag {
	FLAG_AFTER_DROP = 1 << 0, /* an earlier record of this socket was lost */
	FLAG_TCP = 1 << 1,
	FLAG_FRESH = 1 << 2,
	FLAG_WINDOW_CLOSED = 1 << 3, /* this segment filled the receive window */
	FLAG_CLIENT = 1 << 4,
	FLAG_NAGLE = 1 << 5,  /* a write that only Nagle's algorithm can be delaying */
	FLAG_TLS = 1 << 6,    /* set from the first TLS call on, which repeats RECORD_OPEN */
	FLAG_FRAMES = 1 << 7, /* copied only because it may be HTTP/2 */
};

/* The authentication tag at the end of a TLS record. No two records have the same tag. */
struct tls_seal {
	__u64 tag[2];
};

struct socket_peer {
	__u8 address[16];
	__u16 family;
	__u16 port;
	__u32 local_port; /* or 0 */
};

struct service_peer {
	struct socket_peer peer;
	__u32 path_bytes;
	char path[108]; /* of a Unix socket */
};

struct service_wait_record {
	__u64 waited_ns; /* less than the record's span if the thread also did other things */
	__u32 calls;
	__s16 rank;
	__u8 role;     /* enum process_role */
	__u8 is_sleep; /* the process's main thread slept for it */
	struct service_peer service;
};

/*
 * The header of every ring record, followed by its data. Offsets are sequence numbers for TCP and
 * byte counts for other sockets. Both wrap around.
 */
struct socket_record {
	__u64 time_ns;
	__u64 socket;
	__u64 sent_ns;
	__u32 server; /* 0 in a RECORD_CALL, whose pid identifies its server */
	__u32 pid;
	__u32 thread; /* the calling thread, in the host's pid namespace */
	__u32 offset;
	__u32 length;
	__u32 sent_offset; /* for a TCP write: the first byte not yet transmitted */
	__u32 rtt_us;	   /* for a TCP write: the minimum RTT so far, or 0 */
	__u16 kind;	   /* enum record_kind */
	__u16 flags;	   /* enum record_flag */
};
