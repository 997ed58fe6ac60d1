/* Matches one connection's TLS records to their plaintext. tls.h explains how. */
#include "wire/tls/session.h"

/*
 * A TLS record can lie in a memory BIO long after its read. Its plaintext is dated at most this
 * long before its decryption, because an older event would fall behind the merger's watermark.
 */
#define MAX_UNDECRYPTED_NS (30 * NS_PER_MS)
/* For this long after the probes go in, a process may write records that it encrypted earlier. */
#define GRACE_NS (100 * NS_PER_MS)
#define FINISHED_BYTES 16 /* the size of TLS 1.2's Finished message */

static void lose_bytes(struct tls_session *session, int64_t time_ns)
{
	memset(session->directions, 0, sizeof(session->directions));
	arrivals_clear(&session->arrivals);
	session->records_read++; /* skip a serial, so that the gap shows when decrypting */
	plaintext_notify(&session->plaintext, RECORD_DROPPED, time_ns);
}

/* Trims the cipher's buffer to the plaintext. Returns the record's type, or 0 if unknown. */
static int strip_to_plaintext(const struct tls_session *session, uint32_t payload_bytes,
			      struct bytes *text)
{
	size_t nonce_bytes = session->nonce_bytes;

	/* In TLS 1.3, the plaintext is followed by the real type and then any padding. */
	if (text->size + TLS_TAG_BYTES == payload_bytes) {
		while (text->size && !text->data[text->size - 1])
			text->size--;
		return text->size ? text->data[--text->size] : 0;
	}
	if (!session->nonce_known || text->size != payload_bytes ||
	    text->size < nonce_bytes + TLS_TAG_BYTES)
		return 0;
	text->data += nonce_bytes;
	text->size -= nonce_bytes + TLS_TAG_BYTES;
	return TLS_DATA;
}

/* Whether the probes were in place in time to see what the connection writes now. */
static bool expects_plaintext(const struct tls_session *session, int64_t time_ns)
{
	return session->hello_ns > session->probed_ns ||
	       (time_ns > session->probed_ns + GRACE_NS && session->records_read &&
		!session->records_decrypted);
}

static void take_written(struct tls_session *session, const struct socket_record *call,
			 uint32_t last_offset)
{
	const struct framing *framing = &session->directions[true].framing;
	struct pending_side *pending = pending_take(
		session->pending, pending_key_of(framing->tail, call->pid, PENDING_ENCRYPTED));
	struct bytes text = { pending ? pending->data : NULL, pending ? pending->size : 0 };
	int type = pending ? strip_to_plaintext(session, framing_payload_bytes(framing), &text) : 0;

	if (type == TLS_DATA) {
		plaintext_write(&session->plaintext, call, last_offset, text);
	} else if (type == TLS_ALERT) {
		plaintext_notify(&session->plaintext, RECORD_SHUT, (int64_t)call->time_ns);
	} else if (type != TLS_HANDSHAKE) {
		plaintext_notify(&session->plaintext, RECORD_DROPPED, (int64_t)call->time_ns);
		session->is_unreadable |=
			!pending && expects_plaintext(session, (int64_t)call->time_ns);
	}
	free(pending);
}

static struct arrival arrival_at(const struct tls_session *session, uint32_t offset)
{
	const struct arrival *found = arrivals_find(&session->arrivals, offset);

	return found ? *found : (struct arrival){ .time_ns = UNKNOWN };
}

static void take_read(struct tls_session *session, const struct socket_record *call,
		      uint32_t last_offset)
{
	const struct framing *framing = &session->directions[false].framing;
	struct pending_side *pending = pending_new(
		(int64_t)call->time_ns, framing->head + TLS_HEADER_BYTES, TLS_NONCE_BYTES);

	pending->socket = session->plaintext.base.socket;
	pending->serial = session->records_read++;
	pending->payload_bytes = framing_payload_bytes(framing);
	pending->first = session->first_arrival;
	pending->last = arrival_at(session, last_offset);
	pending_put(session->pending, pending_key_of(framing->tail, call->pid, PENDING_READ),
		    pending);
}

/* An alert counts as the peer leaving: its sender may wait for an answer before its FIN. */
static void take_alert(struct tls_session *session, int64_t arrived_ns, int64_t read_ns)
{
	plaintext_notify(&session->plaintext, RECORD_PEER_LEFT,
			 MAX(arrived_ns, read_ns - MAX_UNDECRYPTED_NS));
}

static void take_handshake(struct tls_session *session, uint32_t payload_bytes, int64_t time_ns)
{
	uint32_t extra_bytes = payload_bytes - FINISHED_BYTES - TLS_TAG_BYTES;

	if (!session->hello_ns)
		session->hello_ns = time_ns;
	/* The last message, Finished, has a fixed size, so its record shows the nonce's size. */
	session->nonce_known = !extra_bytes || extra_bytes == TLS_NONCE_BYTES;
	session->nonce_bytes = extra_bytes;
}

static void take_tls_record(struct tls_session *session, const struct socket_record *call,
			    uint32_t last_offset)
{
	bool write = call->kind == RECORD_WRITE;
	const struct framing *framing = &session->directions[write].framing;
	enum tls_type type = framing_type(framing);

	if (type == TLS_DATA)
		(write ? take_written : take_read)(session, call, last_offset);
	else if (type == TLS_ALERT && write)
		plaintext_notify(&session->plaintext, RECORD_SHUT, (int64_t)call->time_ns);
	else if (type == TLS_ALERT)
		take_alert(session, arrival_at(session, last_offset).time_ns,
			   (int64_t)call->time_ns);
	else if (type == TLS_HANDSHAKE)
		take_handshake(session, framing_payload_bytes(framing), (int64_t)call->time_ns);
}

/* Takes a read or a write. After a loss, it resumes at a call that starts with a TLS record. */
static void take_call(struct tls_session *session, const struct socket_record *call,
		      const char *data)
{
	bool write = call->kind == RECORD_WRITE;
	struct direction *direction = &session->directions[write];
	struct framing *framing = &direction->framing;
	uint32_t offset = call->offset;

	if (direction->offset_known) {
		/* After a reset, a read's offset is one too low: see describe_tcp_read(). */
		offset += !write && offset + 1 == direction->next_offset;
		if (offset != direction->next_offset)
			lose_bytes(session, (int64_t)call->time_ns);
	}
	for (size_t at = 0, size; at < call->length; at += size) {
		if (!write && (!framing->seen_bytes || framing_is_whole(framing)))
			session->first_arrival = arrival_at(session, offset + at);
		size = framing_feed(framing, data + at, call->length - at);
		if (!size) {
			/* With kernel TLS, writes after the handshake are not TLS records. */
			session->is_unreadable |= write && session->hello_ns;
			lose_bytes(session, (int64_t)call->time_ns);
			break;
		}
		if (framing_is_whole(framing))
			take_tls_record(session, call, offset + at + size - 1);
	}
	direction->offset_known = true;
	direction->next_offset = offset + call->length;
	if (!write)
		arrivals_consume(&session->arrivals, direction->next_offset,
				 (int64_t)call->time_ns);
}

void tls_session_decrypted(struct tls_session *session, const struct pending_side *ciphertext,
			   struct socket_record call, struct bytes text)
{
	int64_t read_ns = MAX(ciphertext->time_ns, (int64_t)call.time_ns - MAX_UNDECRYPTED_NS);

	if (ciphertext->serial != session->records_decrypted)
		plaintext_notify(&session->plaintext, RECORD_DROPPED, read_ns);
	session->records_decrypted = ciphertext->serial + 1;
	/* Decrypting in place leaves an explicit nonce unchanged, which shows if there is one. */
	if (text.size == ciphertext->payload_bytes && text.size > TLS_NONCE_BYTES + TLS_TAG_BYTES) {
		session->nonce_known = true;
		session->nonce_bytes =
			memcmp(text.data, ciphertext->data, TLS_NONCE_BYTES) ? 0 : TLS_NONCE_BYTES;
	}

	int type = strip_to_plaintext(session, ciphertext->payload_bytes, &text);

	call.time_ns = read_ns;
	/* sockets.c may have forgotten a socket that closed long ago, so tell it again. */
	if (session->closed_ns && session->left_ns)
		plaintext_notify(&session->plaintext, RECORD_PEER_LEFT, session->left_ns);
	if (type == TLS_DATA)
		plaintext_read(&session->plaintext, &call, ciphertext, text);
	else if (type == TLS_ALERT)
		take_alert(session, ciphertext->last.time_ns, read_ns);
	else if (type != TLS_HANDSHAKE)
		plaintext_notify(&session->plaintext, RECORD_DROPPED, read_ns);
}

void tls_session_take(struct tls_session *session, const struct socket_record *record,
		      const char *data)
{
	int64_t time_ns = (int64_t)record->time_ns;

	if (record->flags & FLAG_AFTER_DROP || record->kind == RECORD_DROPPED)
		lose_bytes(session, time_ns);
	switch (record->kind) {
	case RECORD_OPEN:
		plaintext_open(&session->plaintext, record, data);
		break;
	case RECORD_SEGMENT:
		arrivals_add(&session->arrivals,
			     (struct arrival){ record->offset, record->length,
					       record->flags & FLAG_WINDOW_CLOSED, time_ns });
		break;
	case RECORD_READ:
	case RECORD_WRITE:
		if (known(session->probed_ns))
			take_call(session, record, data);
		break;
	case RECORD_TRANSMITTED:
		plaintext_transmitted(&session->plaintext, record);
		break;
	default:
		plaintext_notify(&session->plaintext, record->kind, time_ns);
	}
	if (record->kind == RECORD_PEER_LEFT && !session->left_ns)
		session->left_ns = time_ns;
	/* Only TCP sockets get a RECORD_CLOSED. Others count as closed when the peer leaves. */
	if (!session->closed_ns &&
	    record->kind == (record->flags & FLAG_TCP ? RECORD_CLOSED : RECORD_PEER_LEFT))
		session->closed_ns = time_ns;
}

void tls_session_suspect_loss(struct tls_session *session, int64_t now_ns)
{
	if (session->records_read != session->records_decrypted)
		plaintext_notify(&session->plaintext, RECORD_DROPPED, now_ns);
}

size_t tls_session_held_bytes(const struct tls_session *session)
{
	return session->arrivals.list.capacity + session->plaintext.held.capacity;
}

void tls_session_clear(struct tls_session *session)
{
	arrivals_clear(&session->arrivals);
	buffer_free(&session->plaintext.held);
}
