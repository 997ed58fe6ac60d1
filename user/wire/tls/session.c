#include "wire/tls/session.h"

/* A record that lay this long in a memory BIO counts as read later, or it would miss the merger. */
#define MAX_UNDECRYPTED_NS (30 * NS_PER_MS)
/* For so long after the probes went in, it may well be writing what it encrypted before. */
#define GRACE_NS (100 * NS_PER_MS)
#define FINISHED_BYTES 16

static void lose_bytes(struct channel *channel, int64_t time_ns)
{
	memset(channel->directions, 0, sizeof(channel->directions));
	arrivals_clear(&channel->arrivals);
	channel->records_read++; /* so that those before the loss do not run on into the next */
	plain_tell(&channel->plain, RECORD_DROPPED, time_ns);
}

/* Cuts what a cipher worked on down to the plaintext. Returns its type, or 0 if that is unknown. */
static int unwrap(const struct channel *channel, uint32_t payload_bytes, struct bytes *text)
{
	size_t nonce_bytes = channel->nonce_bytes;

	/* In TLS 1.3 the true type and any padding follow it. */
	if (text->size + TLS_TAG_BYTES == payload_bytes) {
		while (text->size && !text->data[text->size - 1])
			text->size--;
		return text->size ? text->data[--text->size] : 0;
	}
	if (!channel->nonce_known || text->size != payload_bytes ||
	    text->size < nonce_bytes + TLS_TAG_BYTES)
		return 0;
	text->data += nonce_bytes;
	text->size -= nonce_bytes + TLS_TAG_BYTES;
	return TLS_DATA;
}

static bool should_be_seen(const struct channel *channel, int64_t time_ns)
{
	return channel->hello_ns > channel->probed_ns ||
	       (time_ns > channel->probed_ns + GRACE_NS && channel->records_read &&
		!channel->records_decrypted);
}

static void take_written(struct channel *channel, const struct socket_record *call,
			 uint32_t last_offset)
{
	const struct framing *framing = &channel->directions[true].framing;
	struct half *half =
		halves_take(channel->halves, half_key_of(framing->tail, call->pid, HALF_ENCRYPTED));
	struct bytes text = { half ? half->data : NULL, half ? half->size : 0 };
	int type = half ? unwrap(channel, framing_payload_bytes(framing), &text) : 0;

	if (type == TLS_DATA) {
		plain_write(&channel->plain, call, last_offset, text);
	} else if (type == TLS_ALERT) {
		plain_tell(&channel->plain, RECORD_SHUT, (int64_t)call->time_ns);
	} else if (type != TLS_HANDSHAKE) {
		plain_tell(&channel->plain, RECORD_DROPPED, (int64_t)call->time_ns);
		channel->is_unreadable |= !half && should_be_seen(channel, (int64_t)call->time_ns);
	}
	free(half);
}

static struct arrival arrival_at(const struct channel *channel, uint32_t offset)
{
	const struct arrival *found = arrivals_find(&channel->arrivals, offset);

	return found ? *found : (struct arrival){ .time_ns = UNKNOWN };
}

static void take_read(struct channel *channel, const struct socket_record *call,
		      uint32_t last_offset)
{
	const struct framing *framing = &channel->directions[false].framing;
	struct half *half =
		half_new((int64_t)call->time_ns, framing->head + TLS_HEADER_BYTES, TLS_NONCE_BYTES);

	half->socket = channel->plain.base.socket;
	half->serial = channel->records_read++;
	half->payload_bytes = framing_payload_bytes(framing);
	half->first = channel->first_arrival;
	half->last = arrival_at(channel, last_offset);
	halves_put(channel->halves, half_key_of(framing->tail, call->pid, HALF_READ), half);
}

/* An alert ends a connection, and its sender may wait for the answer before it sends a FIN. */
static void take_alert(struct channel *channel, int64_t arrived_ns, int64_t read_ns)
{
	plain_tell(&channel->plain, RECORD_PEER_LEFT,
		   MAX(arrived_ns, read_ns - MAX_UNDECRYPTED_NS));
}

static void take_handshake(struct channel *channel, uint32_t payload_bytes, int64_t time_ns)
{
	uint32_t spare_bytes = payload_bytes - FINISHED_BYTES - TLS_TAG_BYTES;

	if (!channel->hello_ns)
		channel->hello_ns = time_ns;
	/* Its last message has one length, so that record shows what the cipher adds. */
	channel->nonce_known = !spare_bytes || spare_bytes == TLS_NONCE_BYTES;
	channel->nonce_bytes = spare_bytes;
}

static void take_whole(struct channel *channel, const struct socket_record *call,
		       uint32_t last_offset)
{
	bool write = call->kind == RECORD_WRITE;
	const struct framing *framing = &channel->directions[write].framing;
	enum tls_type type = framing_type(framing);

	if (type == TLS_DATA)
		(write ? take_written : take_read)(channel, call, last_offset);
	else if (type == TLS_ALERT && write)
		plain_tell(&channel->plain, RECORD_SHUT, (int64_t)call->time_ns);
	else if (type == TLS_ALERT)
		take_alert(channel, arrival_at(channel, last_offset).time_ns,
			   (int64_t)call->time_ns);
	else if (type == TLS_HANDSHAKE)
		take_handshake(channel, framing_payload_bytes(framing), (int64_t)call->time_ns);
}

/* After a loss, it goes on from the next call that begins with a record. */
static void take_call(struct channel *channel, const struct socket_record *call, const char *data)
{
	bool write = call->kind == RECORD_WRITE;
	struct direction *direction = &channel->directions[write];
	struct framing *framing = &direction->framing;
	uint32_t offset = call->offset;

	if (direction->offset_known) {
		/* A read after a reset is placed one too low: see describe_tcp_read(). */
		offset += !write && offset + 1 == direction->next_offset;
		if (offset != direction->next_offset)
			lose_bytes(channel, (int64_t)call->time_ns);
	}
	for (size_t at = 0, size; at < call->length; at += size) {
		if (!write && (!framing->seen_bytes || framing_is_whole(framing)))
			channel->first_arrival = arrival_at(channel, offset + at);
		size = framing_feed(framing, data + at, call->length - at);
		if (!size) {
			/* So it is when the kernel takes over the encrypting. */
			channel->is_unreadable |= write && channel->hello_ns;
			lose_bytes(channel, (int64_t)call->time_ns);
			break;
		}
		if (framing_is_whole(framing))
			take_whole(channel, call, offset + at + size - 1);
	}
	direction->offset_known = true;
	direction->next_offset = offset + call->length;
	if (!write)
		arrivals_consume(&channel->arrivals, direction->next_offset,
				 (int64_t)call->time_ns);
}

void channel_decrypted(struct channel *channel, const struct half *wire, struct socket_record call,
		       struct bytes text)
{
	int64_t read_ns = MAX(wire->time_ns, (int64_t)call.time_ns - MAX_UNDECRYPTED_NS);

	if (wire->serial != channel->records_decrypted)
		plain_tell(&channel->plain, RECORD_DROPPED, read_ns);
	channel->records_decrypted = wire->serial + 1;
	/* Decrypting leaves a nonce as it was. */
	if (text.size == wire->payload_bytes && text.size > TLS_NONCE_BYTES + TLS_TAG_BYTES) {
		channel->nonce_known = true;
		channel->nonce_bytes =
			memcmp(text.data, wire->data, TLS_NONCE_BYTES) ? 0 : TLS_NONCE_BYTES;
	}

	int type = unwrap(channel, wire->payload_bytes, &text);

	call.time_ns = read_ns;
	/* The next stage may have let go of a socket that closed long ago. */
	if (channel->closed_ns && channel->left_ns)
		plain_tell(&channel->plain, RECORD_PEER_LEFT, channel->left_ns);
	if (type == TLS_DATA)
		plain_read(&channel->plain, &call, wire, text);
	else if (type == TLS_ALERT)
		take_alert(channel, wire->last.time_ns, read_ns);
	else if (type != TLS_HANDSHAKE)
		plain_tell(&channel->plain, RECORD_DROPPED, read_ns);
}

void channel_take(struct channel *channel, const struct socket_record *record, const char *data)
{
	int64_t time_ns = (int64_t)record->time_ns;

	if (record->flags & FLAG_AFTER_DROP || record->kind == RECORD_DROPPED)
		lose_bytes(channel, time_ns);
	switch (record->kind) {
	case RECORD_OPEN:
		plain_open(&channel->plain, record, data);
		break;
	case RECORD_SEGMENT:
		arrivals_add(&channel->arrivals,
			     (struct arrival){ record->offset, record->length,
					       record->flags & FLAG_WINDOW_CLOSED, time_ns });
		break;
	case RECORD_READ:
	case RECORD_WRITE:
		if (known(channel->probed_ns))
			take_call(channel, record, data);
		break;
	case RECORD_TRANSMITTED:
		plain_transmitted(&channel->plain, record);
		break;
	default:
		plain_tell(&channel->plain, record->kind, time_ns);
	}
	if (record->kind == RECORD_PEER_LEFT && !channel->left_ns)
		channel->left_ns = time_ns;
	/* Only TCP tells when it is done with a socket. */
	if (!channel->closed_ns &&
	    record->kind == (record->flags & FLAG_TCP ? RECORD_CLOSED : RECORD_PEER_LEFT))
		channel->closed_ns = time_ns;
}

void channel_suspect_loss(struct channel *channel, int64_t now_ns)
{
	if (channel->records_read != channel->records_decrypted)
		plain_tell(&channel->plain, RECORD_DROPPED, now_ns);
}

size_t channel_held_bytes(const struct channel *channel)
{
	return channel->arrivals.list.capacity + channel->plain.held.capacity;
}

void channel_clear(struct channel *channel)
{
	arrivals_clear(&channel->arrivals);
	buffer_free(&channel->plain.held);
}
