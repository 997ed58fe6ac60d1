#include "capture/codec.h"

#include <errno.h>
#include <string.h>

#define MAX_VARINT_BYTES 10
#define MAX_MAGNITUDE (INT64_C(1) << 62)

enum field_type { FIELD_END, FIELD_INT, FIELD_TEXT, FIELD_NAME /* text that is never NULL */ };

struct field {
	enum field_type type;
	unsigned int offset;
};

/* clang-format off */
#define INT(member) { FIELD_INT, offsetof(struct event, member) }
#define TEXT(member) { FIELD_TEXT, offsetof(struct event, member) }
#define NAME(member) { FIELD_NAME, offsetof(struct event, member) }
#define KIND(...) ((const struct field[]){ __VA_ARGS__ __VA_OPT__(,) { FIELD_END, 0 } })

/* The order of the fields is the file format: add only at the end of a row. */
static const struct field *const layouts[EVENT_KINDS] = {
	[EVENT_RUN] = KIND(TEXT(run.version), TEXT(run.host), TEXT(run.kernel), TEXT(run.probes)),
	[EVENT_LABEL] = KIND(NAME(label.key), NAME(label.value)),
	[EVENT_CLOCK] = KIND(INT(clock.wall_offset_ns)),
	[EVENT_SERVER] = KIND(INT(pid), TEXT(server.engine), TEXT(server.version), INT(server.port),
		INT(server.processes), INT(server.scheduling), INT(server.clock_offset_ns)),
	[EVENT_WATERMARK] = KIND(),
	[EVENT_LOST] = KIND(INT(lost.count)),
	[EVENT_NOTE] = KIND(INT(note.code)),
	[EVENT_LIMIT] = KIND(INT(limit.records)),

	[EVENT_REQUEST] = KIND(INT(exchange), INT(pid), TEXT(request.peer), NAME(request.path),
		TEXT(request.request_id), TEXT(request.trace_id), INT(request.tcp),
		INT(request.arrived_ns), INT(request.first_read_ns), INT(request.port)),
	[EVENT_READ] = KIND(INT(exchange), INT(read.received_ns), INT(read.held_back_ns),
		INT(read.bytes), INT(read.stream), TEXT(read.model), TEXT(read.request_id)),
	[EVENT_REPLY] = KIND(INT(exchange), INT(reply.status), INT(reply.stream),
		INT(reply.first_byte_ns)),
	[EVENT_IDENTITY] = KIND(INT(exchange), TEXT(identity.response_id), TEXT(identity.model)),
	[EVENT_CHUNK] = KIND(INT(exchange), INT(chunk.choice), INT(chunk.content)),
	[EVENT_TRANSMITTED] = KIND(INT(exchange), INT(transmitted.sent_ns),
		INT(transmitted.rtt_ns)),
	[EVENT_USAGE] = KIND(INT(exchange), INT(usage.prompt_tokens), INT(usage.cached_tokens),
		INT(usage.output_tokens)),
	[EVENT_FINISH] = KIND(INT(exchange), INT(finish.choice), TEXT(finish.reason)),
	[EVENT_ERROR] = KIND(INT(exchange)),
	[EVENT_LEFT] = KIND(INT(exchange), INT(left.left_ns)),
	[EVENT_END] = KIND(INT(exchange), INT(end.ending)),

	[EVENT_LINK] = KIND(INT(pid), NAME(link.engine)),
	[EVENT_LINK_LOST] = KIND(INT(pid)),
	[EVENT_SUBMIT] = KIND(INT(pid), NAME(submit.id), TEXT(submit.external_id),
		INT(submit.prompt_tokens)),
	[EVENT_ABORT] = KIND(INT(pid), NAME(abort.id)),
	[EVENT_STEP] = KIND(INT(pid), INT(step.rank), INT(step.stamp_ns), INT(step.outputs),
		INT(step.running), INT(step.waiting), INT(step.kv_usage_ppm)),
	[EVENT_MARK] = KIND(INT(pid), NAME(mark.id), INT(mark.type), INT(mark.stamp_ns)),
	[EVENT_OUTPUT] = KIND(INT(pid), NAME(output.id), INT(output.rank), INT(output.stamp_ns),
		INT(output.tokens), INT(output.cached_tokens), TEXT(output.finish_reason)),
};
/* clang-format on */

static void put_varint(struct buffer *to, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		buffer_append_byte(to, (char)(value | 0x80));
	buffer_append_byte(to, (char)value);
}

/* Zigzag plus one, which wraps UNKNOWN to a single zero byte. */
static void put_int(struct buffer *to, int64_t value)
{
	put_varint(to, ((uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0)) + 1);
}

static void put_text(struct buffer *to, const char *text)
{
	size_t size = text ? strlen(text) + 1 : 0;

	put_varint(to, size);
	buffer_append(to, text, size);
}

void event_encode(struct buffer *to, const struct event *event, int64_t *clock_ns)
{
	size_t start = to->size;

	buffer_append(to, "\0\0", 2);
	put_varint(to, event->kind);
	put_int(to, event->time_ns - *clock_ns);
	*clock_ns = event->time_ns;
	for (const struct field *field = layouts[event->kind]; field->type; field++) {
		const void *value = (const char *)event + field->offset;

		if (field->type == FIELD_INT)
			put_int(to, *(const int64_t *)value);
		else
			put_text(to, *(const char *const *)value);
	}

	size_t size = to->size - start - 2;

	to->data[start] = (char)size;
	to->data[start + 1] = (char)(size >> 8);
}

struct reader {
	const unsigned char *at, *end;
	bool bad;
};

/* Past the end it gives 0, so a field that an older release did not write reads as unknown. */
static uint64_t get_varint(struct reader *from)
{
	uint64_t value = 0;

	if (from->at == from->end)
		return 0;
	for (int i = 0; i < MAX_VARINT_BYTES && from->at < from->end; i++) {
		value |= (uint64_t)(*from->at & 0x7f) << 7 * i;
		if (*from->at++ < 0x80)
			return value;
	}
	from->bad = true;
	return 0;
}

static int64_t get_int(struct reader *from)
{
	uint64_t zigzag = get_varint(from) - 1;
	int64_t value = (int64_t)(zigzag >> 1 ^ (zigzag & 1 ? UINT64_MAX : 0));

	from->bad |= known(value) && (value > MAX_MAGNITUDE || value < -MAX_MAGNITUDE);
	return value;
}

static const char *get_text(struct reader *from, bool required)
{
	uint64_t size = get_varint(from);
	const char *text = (const char *)from->at;

	if (!size || size > (size_t)(from->end - from->at) || text[size - 1]) {
		from->bad |= size || required;
		return NULL;
	}
	from->at += size;
	return text;
}

long event_decode(const char *data, size_t size, struct event *event, int64_t *clock_ns)
{
	const unsigned char *bytes = (const unsigned char *)data;

	if (size < 2)
		return 0;

	size_t total = 2 + (bytes[0] | (size_t)bytes[1] << 8);

	if (size < total)
		return 0;

	struct reader from = { bytes + 2, bytes + total, false };
	uint64_t kind = get_varint(&from);
	int64_t step_ns = get_int(&from);

	*clock_ns += step_ns;
	*event = (struct event){ .time_ns = *clock_ns };
	if (from.bad || !known(step_ns) || *clock_ns < 0 || *clock_ns > MAX_MAGNITUDE)
		return -EINVAL;
	if (kind >= EVENT_KINDS || !layouts[kind])
		return (long)total;
	event->kind = kind;
	for (const struct field *field = layouts[kind]; field->type; field++) {
		void *value = (char *)event + field->offset;

		if (field->type == FIELD_INT)
			*(int64_t *)value = get_int(&from);
		else
			*(const char **)value = get_text(&from, field->type == FIELD_NAME);
	}
	return from.bad ? -EINVAL : (long)total;
}
