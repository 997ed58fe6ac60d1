/*
 * Protocol detection: decides what one socket speaks, and hands its bytes to the right reader.
 *
 * A trace can begin in the middle of a connection, and records can be lost, so the decision is not
 * made once from the first bytes. Each read or write of a socket with no HTTP reader is tested:
 * - If it goes from client to server and starts like HTTP/2's preface or an HTTP/1 method, that
 *   reader starts.
 * - If it starts like an HTTP/2 frame, and the socket's start was not seen or it has spoken HTTP/2
 *   before, HTTP/2 is joined midway. That guess is unconfirmed until several frames in a row are
 *   plausible or a request is found. Until then the bytes may also go to the channel reader, and
 *   whichever reader is sure first keeps the socket.
 * - Otherwise the bytes go to the channel reader, which looks for an engine's messages. A client's
 *   socket, a socket that has spoken HTTP and one on an HTTP port are never offered, so that a
 *   client cannot forge the engine's messages.
 *
 * A call whose offset is not where the last call ended shows that bytes were missed. The open
 * exchanges then end as lost, and detection starts again. A socket that is plainly none of these
 * protocols, or is still unknown after MAX_UNRECOGNISED_BYTES, is muted.
 */
#pragma once

#include "base/table.h"
#include "wire/http/connection.h"
#include "wire/sockets.h"

/* State that all of a server's sockets share. */
struct protocols {
	struct sockets_options options;
	struct tls *tls;
	bool warned[WARNING_CODES];
	uint8_t http_ports[(UINT16_MAX + 1) / NBBY]; /* a bit for each port that has served HTTP */
};

struct socket {
	uint64_t id;
	struct protocols *protocols;
	struct http_socket base;
	struct connection *http;			      /* the HTTP reader, or NULL */
	enum { AS_HTTP1, AS_HTTP2, AS_HTTP2_MIDWAY } read_as; /* while http is set */
	void *channel;			      /* the channel reader's state, or NULL */
	bool is_channel, was_http, was_http2; /* what it has been confirmed to speak */
	bool is_fresh;		 /* it opened during the trace, and no byte has been missed */
	bool awaits_first_bytes; /* it is fresh, and nothing has been read or written yet */
	bool after_lone_p; /* the last call was only "P", which starts both POST and the preface */
	/* The channel reader has had a read, so a few bytes must not pass for an HTTP method. */
	bool channel_has_read;
	/* The kernel lost records, which may have held an engine's messages. */
	bool has_lost_records;
	bool offset_known[2];	 /* for reads, and for writes */
	uint32_t next_offset[2]; /* for reads, and for writes */
	size_t unrecognised_bytes;

	/* The rest belongs to sockets.c. */
	int64_t closed_ns, requeued_ns; /* requeued: last moved to the end of the open list */
	int linger_count;
	bool has_begun_tls;
	size_t counted_bytes; /* what its arrivals and channel reader add to its share */
	struct socket *prev, *next;
	UT_hash_handle hh;
};

/* Sends each warning only once. */
void protocols_warn(struct protocols *protocols, enum warning code, int64_t time_ns);

/* Takes a RECORD_READ or RECORD_WRITE. */
void protocol_take_bytes(struct socket *socket, struct socket_record record, const char *data);
/* Some of the socket's bytes were missed: ends its exchanges as lost, and detects again. */
void protocol_lose_bytes(struct socket *socket, int64_t time_ns);
/* As protocol_lose_bytes(), and frees the channel reader too. */
void protocol_give_up(struct socket *socket, int64_t time_ns);
void protocol_close_http(struct socket *socket, enum ending ending, int64_t time_ns);
/* Frees the readers without sending events, so open exchanges stay unfinished. */
void protocol_free(struct socket *socket);
