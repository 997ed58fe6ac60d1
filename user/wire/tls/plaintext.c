#include "wire/tls/plaintext.h"

#include "wire/http/http1.h"

struct held_record {
	uint32_t last_offset; /* on the socket */
	uint32_t offset, length;
};

static void emit(const struct plain *plain, const struct socket_record *record, const char *data)
{
	plain->sink.take(plain->sink.context, record, data);
}

static struct socket_record record_of(const struct plain *plain, enum record_kind kind,
				      int64_t time_ns)
{
	struct socket_record record = plain->base;

	record.kind = kind;
	record.time_ns = time_ns;
	return record;
}

void plain_tell(struct plain *plain, enum record_kind kind, int64_t time_ns)
{
	struct socket_record record = record_of(plain, kind, time_ns);

	emit(plain, &record, NULL);
}

void plain_open(struct plain *plain, const struct socket_record *open, const char *peer)
{
	struct socket_record record = record_of(plain, RECORD_OPEN, (int64_t)open->time_ns);

	/* Segments that came before the first call were passed on with TCP's offsets. */
	plain_tell(plain, RECORD_DROPPED, (int64_t)open->time_ns);
	record.flags |= open->flags & FLAG_FRESH;
	record.length = open->length;
	emit(plain, &record, peer);
}

static bool is_wanted(struct plain *plain, bool write, struct bytes text)
{
	if (plain->is_muted && write == !!(plain->base.flags & FLAG_CLIENT))
		plain->is_muted = !http_starts_request(text.data, text.size);
	return text.size && !plain->is_muted;
}

static void send_segment(struct plain *plain, const struct arrival *arrival, uint32_t offset,
			 uint32_t length)
{
	struct socket_record record = record_of(plain, RECORD_SEGMENT, arrival->time_ns);
	int64_t closed_ns = arrival->closed_ns - plain->closed_ns;

	if (!known(arrival->time_ns) || !length)
		return;
	record.offset = offset;
	record.length = length;
	plain->closed_ns = arrival->closed_ns;
	/*
	 * The window's time closed goes as a segment that closed it that long before it opened,
	 * which is at the last read or else now. The real segment then replaces that one.
	 */
	if (closed_ns > 0) {
		struct socket_record closing = record;
		bool read_opened = plain->read_ns < arrival->time_ns &&
				   plain->read_ns > arrival->time_ns - closed_ns;

		closing.time_ns = (read_opened ? plain->read_ns : arrival->time_ns) - closed_ns;
		closing.flags |= FLAG_WINDOW_CLOSED;
		emit(plain, &closing, NULL);
	}
	emit(plain, &record, NULL);
}

static struct socket_record call_of(struct plain *plain, const struct socket_record *call,
				    bool write, size_t size)
{
	struct socket_record record =
		record_of(plain, write ? RECORD_WRITE : RECORD_READ, (int64_t)call->time_ns);

	record.pid = call->pid;
	record.thread = call->thread;
	record.offset = plain->offsets[write];
	record.length = size;
	plain->offsets[write] += size;
	return record;
}

/* A request begins to arrive with its record's first byte, and none of it is whole until the last.
 */
void plain_read(struct plain *plain, const struct socket_record *call, const struct half *wire,
		struct bytes text)
{
	if (!is_wanted(plain, false, text))
		return;

	struct socket_record record = call_of(plain, call, false, text.size);
	uint32_t first_bytes = text.size > 1;

	send_segment(plain, &wire->first, record.offset, first_bytes);
	send_segment(plain, &wire->last, record.offset + first_bytes, record.length - first_bytes);
	plain->read_ns = (int64_t)record.time_ns;
	emit(plain, &record, text.data);
}

void plain_write(struct plain *plain, const struct socket_record *call, uint32_t last_offset,
		 struct bytes text)
{
	if (!is_wanted(plain, true, text))
		return;

	struct socket_record record = call_of(plain, call, true, text.size);
	struct held_record held = { last_offset, record.offset, record.length };
	bool is_held = call->flags & FLAG_TCP && !offset_before(last_offset, call->sent_offset);

	record.flags |= call->flags & FLAG_NAGLE;
	record.rtt_us = call->rtt_us;
	record.sent_offset = record.offset + (is_held ? 0 : record.length);
	if (is_held && ITEM_COUNT(held, &plain->held) < MAX_HELD_RECORDS)
		buffer_append(&plain->held, &held, sizeof(held));
	emit(plain, &record, text.data);
}

void plain_transmitted(struct plain *plain, const struct socket_record *sent)
{
	struct socket_record record = record_of(plain, RECORD_TRANSMITTED, (int64_t)sent->time_ns);
	size_t kept = 0;

	record.sent_ns = sent->sent_ns;
	FOR_EACH_ITEM (const struct held_record, held, &plain->held) {
		if (held->last_offset - sent->offset >= sent->length) {
			((struct held_record *)plain->held.data)[kept++] = *held;
			continue;
		}
		record.offset = held->offset;
		record.length = held->length;
		emit(plain, &record, NULL);
	}
	plain->held.size = kept * sizeof(struct held_record);
}
