/* The limits on the memory and work that untrusted input can cost. */
#include <zlib.h>

#include "tests/unit/frames.h"
#include "wire/codec/inflater.h"
#include "wire/http/hpack.h"
#include "wire/http/http2.h"
#include "wire/tls/session.h"
#include "wire/tls/tls.h"

#define GREEDY_SOCKETS 20

/*
 * Opens a connection with as many streams as it may have. One in GREEDY_SOCKETS has a generation.
 */
static void open_many_streams(uint64_t socket, double ms)
{
	static const char generation[] = "\0\0\x0c\1\4\0\0\0\1\x83\x04\x09/generate";
	struct buffer bytes = {};

	buffer_append(&bytes, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
	buffer_append(&bytes, generation, socket % GREEDY_SOCKETS ? 0 : sizeof(generation) - 1);
	for (uint32_t id = 3; id < 2 * MAX_STREAMS; id += 2)
		buffer_append(&bytes, (uint8_t[]){ 0, 0, 2, 1, 4, 0, 0, id >> 8, id, 0x82, 0x84 },
			      11);
	rig_take(&(struct socket_record){ AT(ms), socket, .pid = RIG_PID, .length = bytes.size,
					  .kind = RECORD_READ },
		 bytes.data);
	buffer_free(&bytes);
}

TEST(the_connections_that_hold_most_are_given_up_and_no_other)
{
	for (int greedy = GREEDY_SOCKETS / 2; greedy <= GREEDY_SOCKETS; greedy *= 2) {
		rig_start();
		rig_connect(0);
		rig_post(0, CHAT, "X-Request-Id: modest\r\n", STREAM);
		for (int i = 0; i < greedy; i++)
			open_many_streams(
				UINT32_MAX / GREEDY_SOCKETS * GREEDY_SOCKETS + (uint64_t)i, 1);
		rig_write(5, STREAM_HEAD);
		rig_chunk(5, TOKEN);
		rig_chunk(5, "");
		rig_finish(100);
		assert_int_equal(rig.count, 2);
		assert_text(record_named("modest"), F_OUTCOME, "ok");
		assert_text(!record_named("modest"), F_OUTCOME,
			    greedy == GREEDY_SOCKETS ? "lost" : "unfinished");
		assert_int_equal(rig.warnings, greedy == GREEDY_SOCKETS ? 1 << WARNING_LIMIT : 0);
	}
}

static int64_t always_probed(void *context, int pid, bool is_client)
{
	(void)context, (void)pid, (void)is_client;
	return 1;
}

static void keep_arrival(void *arrived_ns, const struct event *event)
{
	if (event->kind == EVENT_REQUEST)
		*(int64_t *)arrived_ns = event->request.arrived_ns;
}

static void take_tls_record(struct sockets *sockets, struct socket_record record, const char *data)
{
	record.pid = RIG_PID;
	record.flags = FLAG_TCP | FLAG_TLS;
	sockets_take(sockets, &record, data);
}

/* A TLS 1.3 record whose ciphertext and tag are zeros. */
static void read_tls_request(struct sockets *sockets, uint64_t socket)
{
	static const char text[] = "POST " CHAT " HTTP/1.1\r\nContent-Length: 0\r\n\r\n\x17";
	char plain[TLS_TAG_BYTES + sizeof(text) - 1] = {};
	char wire[TLS_HEADER_BYTES + sizeof(plain)] = { TLS_DATA, 3, 3, 0, sizeof(plain) };
	struct socket_record record = { AT(50), socket, .length = sizeof(wire),
					.kind = RECORD_READ };

	memcpy(plain + TLS_TAG_BYTES, text, sizeof(text) - 1);
	take_tls_record(sockets, record, wire);
	record.kind = RECORD_DECRYPTED;
	record.length = sizeof(plain);
	take_tls_record(sockets, record, plain);
}

TEST(the_tls_connections_that_hold_most_forget_their_arrivals_and_no_other)
{
	const uint64_t modest = 1,
		       fitting = MAX_SESSIONS_BYTES / MAX_ARRIVALS / sizeof(struct arrival);

	for (uint64_t last = fitting; last <= fitting + 1; last++) {
		int64_t arrived_ns;
		struct sockets *sockets = sockets_new(&(struct sockets_options){
			.sink = { keep_arrival, &arrived_ns }, .probe_tls = always_probed });

		for (uint64_t socket = modest; socket <= last; socket++)
			for (uint32_t at = 0; at < (socket == modest ? 200 : MAX_ARRIVALS); at++)
				take_tls_record(sockets,
						(struct socket_record){ AT(1), socket, .offset = at,
									.length = 1,
									.kind = RECORD_SEGMENT },
						NULL);
		for (uint64_t socket = modest; socket <= modest + 1; socket++) {
			arrived_ns = 0;
			read_tls_request(sockets, socket);
			assert_int_equal(arrived_ns,
					 socket == modest || last == fitting ? AT(1) : UNKNOWN);
		}
		sockets_free(sockets);
	}
}

static struct buffer deflated(size_t size, int letters)
{
	struct buffer packed = {};
	unsigned char *plain = xzalloc(size);
	unsigned long packed_bytes = compressBound(size);
	unsigned int seed = 1;

	for (size_t i = 0; letters > 1 && i < size; i++)
		plain[i] = rand_r(&seed) % letters;
	compress2((unsigned char *)buffer_reserve(&packed, packed_bytes), &packed_bytes, plain,
		  size, 1);
	packed.size = packed_bytes;
	free(plain);
	return packed;
}

static int count_plain(void *total, const char *plain, size_t size)
{
	(void)plain;
	*(size_t *)total += size;
	return 0;
}

/* Returns how many bytes were inflated. */
static size_t inflate_with(struct budget *budget, const struct buffer *packed)
{
	struct share share = { budget };
	struct inflater *inflater = inflater_new(&share);
	size_t total = 0;
	int error = inflater_feed(inflater, packed->data, packed->size, count_plain, &total);

	assert_int_equal(inflater_is_whole(inflater), !error);
	inflater_free(inflater);
	return total;
}

TEST(compression_bombs_share_one_credit_and_ordinary_bodies_need_none)
{
	struct buffer bomb = deflated(20 * MIB, 1), text = deflated(MIB, 4);
	struct budget budget = { .now_ns = NS_PER_S };
	size_t total = 0;

	for (int i = 0; i < 10; i++)
		total += inflate_with(&budget, &bomb);
	assert_in_range(total, CREDIT_S * CREDIT_BYTES_PER_S,
			CREDIT_S * CREDIT_BYTES_PER_S + MIB + 10 * bomb.size * FREE_INFLATION);
	assert_int_equal(inflate_with(&budget, &text), MIB);
	budget.now_ns += CREDIT_S * NS_PER_S;
	assert_int_equal(inflate_with(&budget, &bomb), 20 * MIB);
	buffer_free(&bomb);
	buffer_free(&text);
}

static bool reads_block(struct hpack *hpack, const char *block)
{
	struct head head = {};

	hpack_feed(hpack, &head, block, 1);
	hpack_end_block(hpack, &head);
	assert_int_equal(head.has_gaps, !head_value(&head, HEADER_METHOD));
	return !head.has_gaps;
}

TEST(header_blocks_that_keep_failing_are_skipped_for_a_while)
{
	struct hpack hpack = {};
	int skipped = 0;

	for (int i = 0; i < MAX_HPACK_FAILURES; i++) {
		assert_true(reads_block(&hpack, "\x83"));
		assert_false(reads_block(&hpack, "\x80"));
	}
	while (skipped <= BLOCKS_PER_FAILURE && !reads_block(&hpack, "\x83"))
		skipped++;
	assert_in_range(skipped, 1, BLOCKS_PER_FAILURE);
	hpack_free(&hpack);
}
