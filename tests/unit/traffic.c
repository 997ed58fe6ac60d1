/* Simulates a small engine, and plays its records to the rig with optional damage. */
#include "tests/unit/traffic.h"

#include <endian.h>

#define MOST_RUNNING 3

enum { REQUEST_CHANNEL = TRAFFIC_REQUESTS, OUTPUT_CHANNEL, SOCKETS };

struct traffic_call {
	struct socket_record record;
	struct buffer data;
	size_t order;
};

static int64_t draw_ns(unsigned int *seed, int least_us, int most_us)
{
	return (least_us + rand_r(seed) % (most_us - least_us)) * NS_PER_US;
}

static void add(struct traffic *traffic, int socket, enum record_kind kind, int64_t time_ns,
		const void *data, size_t size)
{
	struct traffic_call call = { { time_ns, socket + 1, .pid = RIG_PID, .length = size,
				       .rtt_us = 200, .kind = kind,
				       .flags = socket < REQUEST_CHANNEL ? FLAG_TCP : 0 },
				     .order = traffic->calls.size };

	if (kind == RECORD_OPEN)
		call.record.flags |= FLAG_FRESH;
	if (data)
		buffer_append(&call.data, data, size);
	buffer_append(&traffic->calls, &call, sizeof(call));
}

static void write_text(struct traffic *traffic, int job, int64_t time_ns, const char *text)
{
	add(traffic, job, RECORD_WRITE, time_ns, text, strlen(text));
}

static void put(struct buffer *to, const char *bytes)
{
	buffer_append(to, bytes, strlen(bytes));
}

static void put_id(struct buffer *to, int job)
{
	put(to, "\xaa"
		"chatcmpl-");
	buffer_append_byte(to, (char)('0' + job));
}

static void put_stamp(struct buffer *to, int64_t time_ns)
{
	union {
		double seconds;
		uint64_t bits;
	} stamp = { ((double)time_ns + 0.5) / NS_PER_S };

	put(to, "\xcb");
	buffer_append(to, &(uint64_t){ htobe64(stamp.bits) }, sizeof(stamp));
}

/* Sends the body as one ZMTP frame. On the request channel, a frame with a tag goes first. */
static void send_message(struct traffic *traffic, int channel, int64_t time_ns, struct buffer *body)
{
	struct buffer frames = {};

	if (channel == REQUEST_CHANNEL)
		buffer_append(&frames, "\1\1", 3);
	buffer_append_byte(&frames, body->size > UINT8_MAX ? 2 : 0);
	if (body->size > UINT8_MAX)
		buffer_append(&frames, &(uint64_t){ htobe64(body->size) }, sizeof(uint64_t));
	else
		buffer_append_byte(&frames, (char)body->size);
	buffer_append(&frames, body->data, body->size);
	add(traffic, channel, channel == REQUEST_CHANNEL ? RECORD_WRITE : RECORD_READ, time_ns,
	    frames.data, frames.size);
	buffer_free(&frames);
	buffer_free(body);
}

static void arrive(struct traffic *traffic, int index, int64_t time_ns, unsigned int *seed)
{
	struct job_truth *job = &traffic->jobs[index];
	struct socket_peer peer = { { 127, 0, 0, 1 }, 2, 4000 + index };
	int64_t read_ns = time_ns + draw_ns(seed, 50, 900);
	struct buffer message = {};
	char request[256];
	int size = snprintf(request, sizeof(request),
			    "POST " CHAT " HTTP/1.1\r\nX-Request-Id: %d\r\n"
			    "Content-Length: 15\r\n\r\n" STREAM,
			    index);

	*job = (struct job_truth){ time_ns, read_ns + draw_ns(seed, 200, 900),
				   .prompt_tokens = 1 + rand_r(seed) % 15,
				   .output_tokens = 1 + rand_r(seed) % 6 };
	add(traffic, index, RECORD_OPEN, time_ns - MS(1), &peer, sizeof(peer));
	add(traffic, index, RECORD_SEGMENT, time_ns, NULL, size);
	add(traffic, index, RECORD_READ, read_ns, request, size);
	write_text(traffic, index, read_ns + MS(0.1), STREAM_HEAD);
	put(&message, "\x95");
	put_id(&message, index);
	buffer_append_byte(&message, (char)(0x90 + job->prompt_tokens));
	buffer_append(&message, "123456789abcdef", job->prompt_tokens);
	put(&message, "\xc0\x81\xaa"
		      "max_tokens");
	buffer_append_byte(&message, (char)job->output_tokens);
	put(&message, "\xc0");
	send_message(traffic, REQUEST_CHANNEL, job->submitted_ns, &message);
}

static void give_token(struct traffic *traffic, int index, int64_t stamp_ns, struct buffer *step)
{
	struct job_truth *job = &traffic->jobs[index];
	bool is_first = !job->produced++, is_last = job->produced == job->output_tokens;
	int64_t written_ns = stamp_ns + MS(0.5 + 0.1 * index);
	char event[256], chunk[300];
	int size = snprintf(event, sizeof(event),
			    "data: {\"id\":\"chatcmpl-%d\",\"choices\":[{\"delta\":"
			    "{\"content\":\"\\u00e9\"},\"finish_reason\":%s}]}\n\n",
			    index, is_last ? "\"length\"" : "null");

	put(step, "\x98");
	put_id(step, index);
	put(step, is_last ? "\x91\x01\xc0\xc0\xc0\x01\xc0" : "\x91\x01\xc0\xc0\xc0\xc0\xc0");
	put(step, is_first ? "\x91\x82\xa4"
			     "type\x02\xa9"
			     "timestamp" :
			     "\xc0");
	if (is_first) {
		put_stamp(step, job->started_ns);
		job->sampled_ns = stamp_ns;
		job->written_ns = written_ns;
	}
	snprintf(chunk, sizeof(chunk), "%x\r\n%s\r\n", size, event);
	write_text(traffic, index, written_ns, chunk);
	if (is_last)
		write_text(traffic, index, written_ns + MS(0.01), "0\r\n\r\n");
}

/* Returns how many jobs it finished. */
static int run_step(struct traffic *traffic, int64_t start_ns, int64_t end_ns)
{
	struct buffer outputs = {}, step = {};
	int members = 0, finished = 0;

	for (int i = 0; i < TRAFFIC_REQUESTS && members < MOST_RUNNING; i++) {
		struct job_truth *job = &traffic->jobs[i];

		if (job->submitted_ns > start_ns || job->produced == job->output_tokens)
			continue;
		job->started_ns = job->started_ns ?: start_ns;
		give_token(traffic, i, end_ns, &outputs);
		members++;
		finished += job->produced == job->output_tokens;
	}
	if (!members)
		return 0;
	buffer_append(&step, (char[]){ '\x94', 0, (char)(0x90 + members) }, 3);
	buffer_append(&step, outputs.data, outputs.size);
	put(&step, "\x81\xb0"
		   "num_running_reqs");
	buffer_append_byte(&step, (char)(members - finished));
	put_stamp(&step, end_ns);
	send_message(traffic, OUTPUT_CHANNEL, end_ns + MS(0.05), &step);
	buffer_free(&outputs);
	return finished;
}

static int in_time(const void *left, const void *right)
{
	const struct traffic_call *a = left, *b = right;

	if (a->record.time_ns != b->record.time_ns)
		return a->record.time_ns < b->record.time_ns ? -1 : 1;
	return a->order < b->order ? -1 : 1;
}

struct traffic traffic_make(unsigned int seed)
{
	struct traffic traffic = {};
	uint32_t offsets[SOCKETS][2] = {};
	int64_t now_ns = AT(10);

	for (int i = 0; i < TRAFFIC_REQUESTS; i++)
		arrive(&traffic, i, now_ns += draw_ns(&seed, 2000, 30000), &seed);
	now_ns = AT(10);
	for (int finished = 0; finished < TRAFFIC_REQUESTS;) {
		int64_t start_ns = now_ns + MS(0.1);

		finished += run_step(&traffic, start_ns, now_ns += draw_ns(&seed, 8000, 20000));
	}
	qsort(traffic.calls.data, ITEM_COUNT(struct traffic_call, &traffic.calls),
	      sizeof(struct traffic_call), in_time);
	FOR_EACH_ITEM (struct traffic_call, call, &traffic.calls) {
		struct socket_record *record = &call->record;
		uint32_t *offset = &offsets[record->socket - 1][record->kind == RECORD_WRITE];

		record->offset = *offset;
		if (record->kind == RECORD_READ || record->kind == RECORD_WRITE)
			record->sent_offset = *offset += record->length;
	}
	return traffic;
}

/*
 * As in the kernel, a loss drops the rest of the call, and is flagged on the socket's next record.
 */
static bool deliver(const struct traffic_call *call, struct damage *damage, bool *dropped)
{
	struct socket_record record = call->record;
	bool has_bytes = record.kind == RECORD_READ || record.kind == RECORD_WRITE;

	for (uint32_t at = 0; at < call->record.length; at += record.length) {
		record.offset = call->record.offset + at;
		record.length = call->record.length - at;
		record.flags = call->record.flags | (*dropped ? FLAG_AFTER_DROP : 0);
		if (damage->cuts && has_bytes)
			record.length = 1 + rand_r(&damage->seed) % (rand_r(&damage->seed) % 2 ?
									     record.length :
									     MIN(record.length, 4));
		if ((*dropped = rand_r(&damage->seed) % 1000 < damage->lost_per_1000))
			return false;
		rig_take(&record, call->data.data ? call->data.data + at : NULL);
	}
	return true;
}

int traffic_play(const struct traffic *traffic, struct damage damage)
{
	bool dropped[SOCKETS] = {};
	int64_t last_ns = 0;
	int lost = 0;

	rig_start();
	rig_event(0, (struct event){ EVENT_SERVER,
				     .server = { "vllm", .scheduling = SCHEDULING_SYNC } });
	FOR_EACH_ITEM (const struct traffic_call, call, &traffic->calls) {
		last_ns = (int64_t)call->record.time_ns;
		if (deliver(call, &damage, &dropped[call->record.socket - 1]))
			continue;

		/* ttft counts losses between two drains of the ring. */
		int64_t drained_ns = last_ns - last_ns % MS(20);

		rig_event((double)(drained_ns - AT(0)) / NS_PER_MS,
			  (struct event){ EVENT_LOST, .lost = { 1, drained_ns + MS(20) } });
		lost++;
	}
	for (int i = 0; i < SOCKETS; i++)
		if (dropped[i])
			rig_take(&(struct socket_record){ last_ns, i + 1, .kind = RECORD_DROPPED },
				 NULL);
	rig_play(TRAFFIC_END_MS);
	rig_finish(TRAFFIC_END_MS);
	return lost;
}

void traffic_discard(struct traffic *traffic)
{
	FOR_EACH_ITEM (struct traffic_call, call, &traffic->calls)
		buffer_free(&call->data);
	buffer_free(&traffic->calls);
}
