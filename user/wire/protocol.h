/* Finds out what one socket speaks, and hands its bytes to the reader of that. */
#pragma once

#include "base/table.h"
#include "wire/http/connection.h"
#include "wire/sockets.h"

/* What all sockets share. */
struct protocols {
	struct sockets_options options;
	struct tls *tls;
	bool warned[WARNING_CODES];
	uint8_t http_ports[(UINT16_MAX + 1) / NBBY]; /* a bit for each that has been served on */
};

struct socket {
	uint64_t id;
	struct protocols *protocols;
	struct http_socket base;
	struct connection *http;
	enum { AS_HTTP1, AS_HTTP2, AS_HTTP2_MIDWAY } read_as; /* while there is an http */
	void *channel;
	bool is_channel, was_http, was_http2;
	bool is_fresh;		 /* all of it has been seen */
	bool awaits_first_bytes; /* it opened under the trace, and its first bytes are still to come
				  */
	bool after_lone_p;	 /* which may begin POST, or HTTP/2's preface */
	bool channel_has_read;	 /* a scrap of what follows may look like the start of a method */
	bool has_lost_records; /* unlike bytes that were passed over, they may have been a link's */
	bool offset_known[2];
	uint32_t next_offset[2]; /* for reads, and for writes */
	size_t unrecognised_bytes;

	/* The rest is the table's. */
	int64_t closed_ns, requeued_ns;
	int linger_count;
	size_t counted_bytes; /* of its arrivals and its link, in its share */
	struct socket *prev, *next;
	UT_hash_handle hh;
};

/* Sends each note only once. */
void protocols_warn(struct protocols *protocols, enum warning code, int64_t time_ns);

/* Takes a RECORD_READ or RECORD_WRITE. */
void protocol_take_bytes(struct socket *socket, struct socket_record record, const char *data);
void protocol_lose_bytes(struct socket *socket, int64_t time_ns);
/* Lets go of all that it holds, and reads on as after a loss. */
void protocol_give_up(struct socket *socket, int64_t time_ns);
void protocol_close_http(struct socket *socket, enum ending ending, int64_t time_ns);
/* Leaves its exchanges open. */
void protocol_free(struct socket *socket);
