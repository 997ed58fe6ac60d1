/* Translates a TLS connection's reads, writes and segments into those of its plaintext. */
#include "wire/tls/plaintext.h"

#include "wire/http/http1.h"

struct held_record {
	uint32_t last_offset;	 /* of the TLS record's last byte, on the socket */
	uint32_t offset, length; /* in the plaintext */
};

static void emit(const struct plaintext *plaintext, const struct socket_record *record,
		 const char *data)
{
	plaintext->sink.take(plaintext->sink.context, record, data);
}

static struct socket_record record_of(const struct plaintext *plaintext, enum record_kind kind,
				      int64_t time_ns)
{
	struct socket_record record = plaintext->base;

	record.kind = kind;
	record.time_ns = time_ns;
	return record;
}

void plaintext_notify(struct plaintext *plaintext, enum record_kind kind, int64_t time_ns)
{
	struct socket_record record = record_of(plaintext, kind, time_ns);

	emit(plaintext, &record, NULL);
}

void plaintext_open(struct plaintext *plaintext, const struct socket_record *open, const char *peer)
{
	struct socket_record record = record_of(plaintext, RECORD_OPEN, (int64_t)open->time_ns);

	/* Make the next stage forget earlier segments, which were passed on with TCP's offsets. */
	plaintext_notify(plaintext, RECORD_DROPPED, (int64_t)open->time_ns);
	record.flags |= open->flags & FLAG_FRESH;
	record.length = open->length;
	emit(plaintext, &record, peer);
}

static bool is_wanted(struct plaintext *plaintext, bool write, struct bytes text)
{
	if (plaintext->is_muted && write == !!(plaintext->base.flags & FLAG_CLIENT))
		plaintext->is_muted = !http1_starts_request(text.data, text.size);
	return text.size && !plaintext->is_muted;
}

static void send_segment(struct plaintext *plaintext, const struct arrival *arrival,
			 uint32_t offset, uint32_t length)
{
	struct socket_record record = record_of(plaintext, RECORD_SEGMENT, arrival->time_ns);
	int64_t window_closed_ns = arrival->window_closed_ns - plaintext->window_closed_ns;

	if (!known(arrival->time_ns) || !length)
		return;
	record.offset = offset;
	record.length = length;
	plaintext->window_closed_ns = arrival->window_closed_ns;
	/*
	 * To pass on the time for which the window was closed, first send a made-up segment that
	 * closes the window that long before it opened. It opened at the last read, or else now.
	 * The real segment has the same offset, so it then replaces the made-up one.
	 */
	if (window_closed_ns > 0) {
		struct socket_record closing = record;
		bool read_opened = plaintext->read_ns < arrival->time_ns &&
				   plaintext->read_ns > arrival->time_ns - window_closed_ns;

		closing.time_ns =
			(read_opened ? plaintext->read_ns : arrival->time_ns) - window_closed_ns;
		closing.flags |= FLAG_WINDOW_CLOSED;
		emit(plaintext, &closing, NULL);
	}
	emit(plaintext, &record, NULL);
}

static struct socket_record call_of(struct plaintext *plaintext, const struct socket_record *call,
				    bool write, size_t size)
{
	struct socket_record record =
		record_of(plaintext, write ? RECORD_WRITE : RECORD_READ, (int64_t)call->time_ns);

	record.pid = call->pid;
	record.thread = call->thread;
	record.offset = plaintext->offsets[write];
	record.length = size;
	plaintext->offsets[write] += size;
	return record;
}

/*
 * The first byte of plaintext is dated by the TLS record's first byte. The rest is dated by the
 * record's last byte, because none of it can be decrypted before then.
 */
void plaintext_read(struct plaintext *plaintext, const struct socket_record *call,
		    const struct pending_side *ciphertext, struct bytes text)
{
	if (!is_wanted(plaintext, false, text))
		return;

	struct socket_record record = call_of(plaintext, call, false, text.size);
	uint32_t first_bytes = text.size > 1;

	send_segment(plaintext, &ciphertext->first, record.offset, first_bytes);
	send_segment(plaintext, &ciphertext->last, record.offset + first_bytes,
		     record.length - first_bytes);
	plaintext->read_ns = (int64_t)record.time_ns;
	emit(plaintext, &record, text.data);
}

void plaintext_write(struct plaintext *plaintext, const struct socket_record *call,
		     uint32_t last_offset, struct bytes text)
{
	if (!is_wanted(plaintext, true, text))
		return;

	struct socket_record record = call_of(plaintext, call, true, text.size);
	struct held_record held = { last_offset, record.offset, record.length };
	bool is_held = call->flags & FLAG_TCP && !offset_before(last_offset, call->sent_offset);

	record.flags |= call->flags & FLAG_NAGLE;
	record.rtt_us = call->rtt_us;
	record.sent_offset = record.offset + (is_held ? 0 : record.length);
	if (is_held && ITEM_COUNT(held, &plaintext->held) < MAX_HELD_RECORDS)
		buffer_append(&plaintext->held, &held, sizeof(held));
	emit(plaintext, &record, text.data);
}

void plaintext_transmitted(struct plaintext *plaintext, const struct socket_record *sent)
{
	struct socket_record record =
		record_of(plaintext, RECORD_TRANSMITTED, (int64_t)sent->time_ns);
	size_t kept = 0;

	record.sent_ns = sent->sent_ns;
	FOR_EACH_ITEM (const struct held_record, held, &plaintext->held) {
		if (held->last_offset - sent->offset >= sent->length) {
			((struct held_record *)plaintext->held.data)[kept++] = *held;
			continue;
		}
		record.offset = held->offset;
		record.length = held->length;
		emit(plaintext, &record, NULL);
	}
	plaintext->held.size = kept * sizeof(struct held_record);
}
