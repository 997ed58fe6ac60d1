/*
 * The test rig: the whole pipeline after the kernel, from sockets to records, fed by a test. There
 * is one rig at a time, and its times are in milliseconds.
 */
#pragma once

#include "diagnose/blame.h"
#include "gpu/usage.h"
#include "tests/unit/unit.h"
#include "timeline/timeline.h"
#include "wire/sockets.h"

#define RIG_PID 7
#define RIG_RTT_MS 0.2
/* Added to every time, so that 0 is an ordinary moment. */
#define AT(ms) (1000 * NS_PER_S + MS(ms))

extern struct rig {
	size_t piece_bytes; /* if not 0, cut each read and write into records of this size */
	bool holding;	    /* TCP holds back what is written */
	bool is_midway;	    /* connections were open before the trace */
	uint16_t port;	    /* of the server, or 0 */
	size_t count, mutes;
	struct record records[16];
	struct blame blames[16]; /* of those records */
	uint64_t warnings;
	char warning_texts[1024]; /* the texts of those warnings, concatenated */
	int64_t steps, steps_attributed, gpu_lost;
	struct gpu_device devices[4]; /* without their names */
} rig;

/* Starts a run, and forgets the last run's records. */
void rig_start(void);
/* Releases the events up to that time, with a watermark as often as in a live run. */
void rig_play(double ms);
/* Ends the trace, and checks that each record's components add up. */
void rig_finish(double ms);

/* Feeds any kernel record, on the socket that the record names. */
void rig_take(const struct socket_record *record, const char *data);

/*
 * rig_connect() opens a connection, and the functions below act on the newest one. Its offsets wrap
 * around within its first 100 bytes, so that every test covers that.
 */
void rig_connect(double ms);
uint64_t rig_next_socket(void);
void rig_record(double ms, struct socket_record record);
void rig_arrive(double ms, size_t size, int flags);
void rig_read_bytes(double ms, const char *data, size_t size);
void rig_write_bytes(double ms, const char *data, size_t size);
void rig_write(double ms, const char *text);
void rig_chunk_bytes(double ms, const char *data, size_t size);
void rig_chunk(double ms, const char *text);
void rig_skip_written(size_t size);
uint32_t rig_write_offset(void);
/* The bytes arrive and are read at once. */
void rig_receive(double ms, const char *text);
/* Receives a POST with that body. headers must be whole lines. */
void rig_post(double ms, const char *path, const char *headers, const char *body);

/*
 * The front end writes or reads one ZeroMQ message on its engine channel, which is a socket apart
 * from the HTTP connections. tag is the value of a one-byte frame before the body, or NO_TAG.
 */
#define NO_TAG (-1)
void rig_channel_message(double ms, bool write, int tag, const char *body, size_t size);

/* Feeds an event straight to the merger. */
void rig_event(double ms, struct event event);

#define STREAM_HEAD \
	"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
#define CHAT "/v1/chat/completions"
#define STREAM "{\"stream\":true}"
#define TOKEN "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n"

#define assert_ms(index, field, ms) \
	assert_int_equal(rig.records[index].number[field], MS(ms) / NS_PER_US)
#define assert_number(index, field, value) assert_int_equal(rig.records[index].number[field], value)
#define assert_text(index, field, value) \
	assert_string_equal(rig.records[index].text[field] ?: "(null)", value)
#define assert_unknown(index, field) assert_true(record_is_null(&rig.records[index], field))
