/* Capture files, the encoding of events, and the merger. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "analysis/stages.h"
#include "capture/capture.h"
#include "capture/codec.h"
#include "capture/merger.h"
#include "tests/unit/unit.h"
#include "timeline/timeline.h"

#define EVENT_COUNT 300

static int scratch_file(char path[32])
{
	int fd = memfd_create("capture", 0);

	snprintf(path, 32, "/proc/self/fd/%d", fd);
	return fd;
}

TEST(a_capture_cut_at_any_byte_opens_up_to_the_cut)
{
	struct capture_writer *writer;
	struct capture_reader *reader;
	struct event event;
	off_t flushed_at[EVENT_COUNT];
	char path[32];
	int fd = scratch_file(path), errors = dup(STDERR_FILENO),
	    null = open("/dev/null", O_WRONLY);

	assert_int_equal(capture_create(path, IF_EXISTS_OVERWRITE, &writer), 0);
	for (int64_t i = 0; i < EVENT_COUNT; i++) {
		event = (struct event){ i % 10 ? EVENT_ABORT : EVENT_WATERMARK, i * NS_PER_S,
					.abort = { "an id" } };
		assert_int_equal(capture_write(writer, &event), 0);
		flushed_at[i] = lseek(fd, 0, SEEK_END);
	}
	assert_int_equal(capture_close(writer, NULL), 0);
	dup2(null, STDERR_FILENO); /* each cut warns */
	for (off_t size = lseek(fd, 0, SEEK_END); size > 0; size--) {
		int64_t count = 0;
		int status;

		assert_int_equal(ftruncate(fd, size), 0);
		assert_int_equal(capture_open(path, &reader), 0);
		while ((status = capture_read(reader, &event)) > 0)
			assert_int_equal(event.time_ns, count++ * NS_PER_S);
		assert_int_equal(status, 0);
		for (int64_t i = 10; i < EVENT_COUNT; i += 10)
			assert_true(flushed_at[i] > size || count > i);
		capture_reader_free(reader);
	}
	dup2(errors, STDERR_FILENO);
	close(errors);
	close(null);
	close(fd);
}

TEST(readers_skip_unknown_kinds_and_fields_and_null_missing_ones)
{
	static const char bytes[] = "\x04\0\x7f\x0b\xff\xff" /* kind 127, 5 ns later */
				    "\x04\0\x06\x01\x0f\x33" /* 7 lost, and an unknown field */
				    "\x02\0\x06\x01";	     /* lost, with no count */
	struct event event;
	int64_t clock_ns = 0;

	assert_int_equal(event_decode(bytes, 5, &event, &clock_ns), 0);
	assert_int_equal(event_decode(bytes, 16, &event, &clock_ns), 6);
	assert_int_equal(event.kind, 0);
	assert_int_equal(event_decode(bytes + 6, 10, &event, &clock_ns), 6);
	assert_int_equal(event.time_ns, 5);
	assert_int_equal(event.lost.count, 7);
	assert_int_equal(event_decode(bytes + 12, 4, &event, &clock_ns), 4);
	assert_false(known(event.lost.count));
}

static void note_order(void *context, const struct event *event)
{
	buffer_append_byte(context, event->kind == EVENT_LOST ? (char)event->lost.count : '|');
}

TEST(the_merger_orders_by_time_and_then_by_arrival)
{
	static const int times[] = { 5, 3, 9, 3, 1, 5, 7 };
	struct buffer order = {};
	struct merger *merger = merger_new((struct event_sink){ note_order, &order });
	struct event_sink input = merger_input(merger);

	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		event_send(&input,
			   &(struct event){ EVENT_LOST, times[i], .lost = { 'a' + (int)i } });
	merger_release(merger, 5);
	merger_release(merger, 8);
	buffer_append_byte(&order, '\0');
	assert_string_equal(order.data, "ebdaf|g|");
	merger_free(merger);
	buffer_free(&order);
}

static bool count_record(void *count, const struct record *record, const struct run *run)
{
	(void)record, (void)run;
	return ++*(int *)count;
}

TEST(damaged_events_are_refused_or_harmless)
{
	struct buffer bytes = {};
	struct capture_reader *reader;
	struct event event;
	int64_t clock_ns = 0;
	unsigned int seed = 1;
	int records = 0;

	assert_int_equal(capture_open("tests/data/format-1.ttft", &reader), 0);
	while (capture_read(reader, &event) > 0 && bytes.size < 40 * KIB)
		event_encode(&bytes, &event, &clock_ns);
	capture_reader_free(reader);
	for (int round = 0; bytes.size && round < 2000; round++) {
		struct timeline *timeline = timeline_with_stages(count_record, &records);
		struct buffer damaged = {};

		buffer_append(&damaged, bytes.data, bytes.size);

		char *copy = damaged.data;

		for (int i = 0; i < 20; i++)
			copy[rand_r(&seed) % bytes.size] ^= (char)(1 << rand_r(&seed) % 8);
		clock_ns = 0;
		/* The sizes come from the intact copy, so that damage does not end the round. */
		for (size_t at = 0, size; at < bytes.size; at += size) {
			size = 2 + (uint8_t)bytes.data[at] + 256 * (uint8_t)bytes.data[at + 1];
			if (event_decode(copy + at, size, &event, &clock_ns) > 0 && event.kind)
				timeline_take(timeline, &event);
		}
		timeline_finish(timeline);
		timeline_free(timeline);
		buffer_free(&damaged);
	}
	assert_true(records > 2000);
	buffer_free(&bytes);
}
