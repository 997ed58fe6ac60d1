/* Builds the test rig's pipeline, and makes the records that the kernel would. */
#include "tests/unit/rig.h"

#include <endian.h>

#include "analysis/stages.h"
#include "base/text.h"
#include "capture/merger.h"
#include "engine/engine.h"
#include "gpu/usage.h"
#include "tests/sums.h"
#include "tests/unit/seeds.h"

#define CHANNEL_SOCKET UINT32_MAX
#define ZMTP_MORE 1
#define ZMTP_LONG 2

struct rig rig;

static struct timeline *timeline;
static struct merger *merger;
static struct sockets *sockets;
static struct lru_map remembered;
static uint64_t connection;
static uint32_t arrived_offset, read_offset, write_offset, sent_offset;
static uint32_t channel_offsets[2]; /* read, and written */

static bool keep_record(void *context, const struct record *record, const struct run *run)
{
	(void)context, (void)run;
	if (rig.count == ARRAY_SIZE(rig.records))
		return false;

	struct record *copy = &rig.records[rig.count++];

	*copy = *record;
	if (record->blame) {
		rig.blames[rig.count - 1] = *record->blame;
		copy->blame = &rig.blames[rig.count - 1];
	}
	for (enum field field = 0; field < FIELDS; field++)
		copy->text[field] = xstrdup(record->text[field]);
	return true;
}

static void take_event(void *context, const struct event *event)
{
	timeline_take(context, event);
}

static void count_mute(void *context, uint64_t socket)
{
	(void)context, (void)socket;
	rig.mutes++;
}

void rig_start(void)
{
	for (size_t i = 0; i < rig.count; i++)
		for (enum field field = 0; field < FIELDS; field++)
			free((char *)rig.records[i].text[field]);
	rig = (struct rig){};
	memset(channel_offsets, 0, sizeof(channel_offsets));
	lru_map_free(&remembered);
	timeline = timeline_with_stages(keep_record, NULL);
	merger = merger_new((struct event_sink){ take_event, timeline });
	sockets = sockets_new(&(struct sockets_options){
		merger_input(merger), engine_channels(&remembered), count_mute });
}

static void keep_totals(const struct run *run)
{
	const struct gpu_device *device = run->gpu->devices;
	char text[WARNING_TEXT_BYTES];

	rig.warnings = run->warnings.seen;
	for (enum warning warning = 0; warning < WARNING_CODES; warning++)
		if (warnings_text(&run->warnings, warning, text))
			text_copy(strchr(rig.warning_texts, '\0'),
				  sizeof(rig.warning_texts) - strlen(rig.warning_texts), text,
				  strlen(text));
	rig.steps = run->gpu->steps;
	rig.steps_attributed = run->gpu->steps_attributed;
	rig.gpu_lost = run->gpu->lost;
	for (size_t i = 0; device && i < ARRAY_SIZE(rig.devices); i++, device = device->next)
		rig.devices[i] = *device;
}

void rig_play(double ms)
{
	for (int64_t until_ns = AT(0); until_ns < AT(ms); until_ns += 20 * NS_PER_MS)
		merger_release(merger, until_ns);
}

void rig_finish(double ms)
{
	seeds_save();
	sockets_expire(sockets, AT(ms), false);
	merger_release(merger, AT(ms));
	timeline_finish(timeline);
	keep_totals(timeline_run(timeline));
	assert_int_equal(sockets_free(sockets), 0);
	merger_free(merger);
	timeline_free(timeline);
	for (size_t i = 0; i < rig.count; i++)
		assert_true(record_adds_up(&rig.records[i]));
}

void rig_take(const struct socket_record *record, const char *data)
{
	seeds_take(record, data);
	sockets_take(sockets, record, data);
}

static void send_record(double ms, struct socket_record record, const void *data)
{
	record.time_ns = AT(ms);
	record.socket = connection;
	record.pid = RIG_PID;
	record.flags |= FLAG_TCP;
	rig_take(&record, data);
}

void rig_record(double ms, struct socket_record record)
{
	send_record(ms, record, NULL);
}

void rig_connect(double ms)
{
	struct socket_peer peer = { { 127, 0, 0, 1 }, 2, 4000, rig.port };

	connection++;
	arrived_offset = read_offset = write_offset = sent_offset = UINT32_MAX - 100;
	send_record(ms,
		    (struct socket_record){ .kind = RECORD_OPEN,
					    .offset = read_offset,
					    .flags = rig.is_midway ? 0 : FLAG_FRESH },
		    &peer);
}

uint64_t rig_next_socket(void)
{
	return connection + 1;
}

void rig_arrive(double ms, size_t size, int flags)
{
	rig_record(ms, (struct socket_record){ .kind = RECORD_SEGMENT,
					       .offset = arrived_offset,
					       .length = size,
					       .flags = flags });
	arrived_offset += size;
}

static void move_bytes(double ms, struct socket_record record, uint32_t *offset, const char *data,
		       size_t size)
{
	for (size_t at = 0; at < size; at += record.length) {
		record.offset = *offset;
		record.length = MIN(size - at, rig.piece_bytes ?: MAX_COPY_BYTES);
		*offset += record.length;

		/* A copy of the exact size lets the sanitizer see a read past the end. */
		char *piece = memcpy(xzalloc(record.length), data + at, record.length);

		send_record(ms, record, piece);
		free(piece);
	}
}

void rig_read_bytes(double ms, const char *data, size_t size)
{
	move_bytes(ms, (struct socket_record){ .kind = RECORD_READ }, &read_offset, data, size);
}

void rig_write_bytes(double ms, const char *data, size_t size)
{
	if (!rig.holding)
		sent_offset = write_offset + size;
	move_bytes(ms,
		   (struct socket_record){ .kind = RECORD_WRITE,
					   .sent_offset = sent_offset,
					   .rtt_us = MS(RIG_RTT_MS) / NS_PER_US },
		   &write_offset, data, size);
}

void rig_write(double ms, const char *text)
{
	rig_write_bytes(ms, text, strlen(text));
}

void rig_chunk_bytes(double ms, const char *data, size_t size)
{
	char head[32];

	snprintf(head, sizeof(head), "%zx\r\n", size);
	rig_write(ms, head);
	rig_write_bytes(ms, data, size);
	rig_write(ms, "\r\n");
}

void rig_chunk(double ms, const char *text)
{
	rig_chunk_bytes(ms, text, strlen(text));
}

void rig_skip_written(size_t size)
{
	write_offset += size;
}

uint32_t rig_write_offset(void)
{
	return write_offset;
}

void rig_receive(double ms, const char *text)
{
	rig_arrive(ms, strlen(text), 0);
	rig_read_bytes(ms, text, strlen(text));
}

void rig_post(double ms, const char *path, const char *headers, const char *body)
{
	char *request;

	assert_true(asprintf(&request, "POST %s HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n%s", path,
			     headers, strlen(body), body) > 0);
	rig_receive(ms, request);
	free(request);
}

void rig_channel_message(double ms, bool write, int tag, const char *body, size_t size)
{
	struct buffer frames = {};

	if (tag != NO_TAG)
		buffer_append(&frames, (char[]){ ZMTP_MORE, 1, (char)tag }, 3);
	buffer_append_byte(&frames, ZMTP_LONG);
	buffer_append(&frames, &(uint64_t){ htobe64(size) }, sizeof(uint64_t));
	buffer_append(&frames, body, size);
	rig_take(&(struct socket_record){ .kind = write ? RECORD_WRITE : RECORD_READ,
					  .time_ns = AT(ms),
					  .socket = CHANNEL_SOCKET,
					  .pid = RIG_PID,
					  .offset = channel_offsets[write],
					  .length = frames.size },
		 frames.data);
	channel_offsets[write] += frames.size;
	buffer_free(&frames);
}

void rig_event(double ms, struct event event)
{
	struct event_sink input = merger_input(merger);

	event.time_ns = AT(ms);
	event.pid = event.pid ?: RIG_PID;
	event_send(&input, &event);
}
