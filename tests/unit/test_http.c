/* HTTP/1 and TCP: which bytes give a request its times. */
#include <zlib.h>

#include "tests/unit/rig.h"
#include "wire/http/http1.h"

#define HEAD "POST " CHAT " HTTP/1.1\r\nContent-Length: 15\r\n\r\n"

static void reply(double ms)
{
	rig_write(ms, STREAM_HEAD);
	rig_chunk(ms, TOKEN);
	rig_chunk(ms, "");
}

static void signal_socket(double ms, enum record_kind kind)
{
	rig_record(ms, (struct socket_record){ .kind = kind });
}

TEST(marks_come_from_segments_and_not_from_reads)
{
	rig_start();
	rig_connect(0);
	rig_arrive(10, strlen(HEAD), 0);
	rig_arrive(13, strlen(STREAM), 0);
	rig_read_bytes(50, HEAD STREAM, strlen(HEAD STREAM));
	reply(80);
	rig_finish(100);
	assert_ms(0, F_UPLOAD, 3);
	assert_ms(0, F_SOCKET_WAIT, 37);
	assert_ms(0, F_UNATTRIBUTED, 30);
	assert_ms(0, F_TTFT, 70 + RIG_RTT_MS);
	assert_text(0, F_PEER, "127.0.0.1:4000");
	assert_unknown(0, F_PREFILL);
	assert_unknown(0, F_JOIN);
}

TEST(data_on_the_handshake_arrives_when_the_connection_opens)
{
	rig_start();
	rig_connect(4);
	rig_read_bytes(50, HEAD STREAM, strlen(HEAD STREAM));
	reply(80);
	rig_finish(100);
	assert_ms(0, F_SOCKET_WAIT, 46);
}

TEST(a_request_whose_segment_was_missed_does_not_borrow_an_older_one)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	reply(10);
	rig_read_bytes(5000, HEAD STREAM, strlen(HEAD STREAM));
	reply(5010);
	rig_finish(6000);
	assert_text(1, F_OUTCOME, "ok");
	assert_unknown(1, F_TTFT);
}

TEST(a_socket_whose_first_bytes_were_not_copied_is_not_judged_by_later_ones)
{
	rig_start();
	rig_connect(0);
	rig_write(1, "the middle of an engine link");
	rig_receive(2, "and its other direction");
	rig_finish(100);
	assert_int_equal(rig.mutes, 0);
}

TEST(a_closed_window_is_the_servers_time_until_it_reads)
{
	rig_start();
	rig_connect(0);
	rig_arrive(0, strlen(HEAD), FLAG_WINDOW_CLOSED);
	rig_read_bytes(300, HEAD, strlen(HEAD));
	rig_receive(320, STREAM);
	reply(330);
	rig_finish(400);
	assert_ms(0, F_SOCKET_WAIT, 300);
	assert_ms(0, F_UPLOAD, 20);
}

TEST(a_late_100_continue_is_the_servers_time_and_not_the_first_byte)
{
	rig_start();
	rig_connect(0);
	rig_receive(0,
		    "POST " CHAT " HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 15\r\n\r\n");
	rig_write(70, "HTTP/1.1 100 Continue\r\n\r\n");
	rig_receive(72, STREAM);
	reply(90);
	rig_finish(100);
	assert_ms(0, F_SOCKET_WAIT, 70);
	assert_ms(0, F_UPLOAD, 2);
	assert_ms(0, F_FIRST_BYTE, 90);
	assert_number(0, F_HTTP_STATUS, 200);
}

TEST(pipelined_requests_keep_their_own_arrivals_and_replies)
{
	static const char others[] =
		"\r\nHEAD /health HTTP/1.1\r\n\r\nGET " CHAT " HTTP/1.1\r\n\r\n";
	static const char all[] = HEAD STREAM "\r\nHEAD /health HTTP/1.1\r\n\r\nGET " CHAT
					      " HTTP/1.1\r\n\r\n" HEAD STREAM;

	for (size_t piece = 0; piece < 4; piece++) {
		rig_start();
		rig.piece_bytes = piece;
		rig_connect(0);
		rig_arrive(1, strlen(HEAD STREAM) + strlen(others), 0);
		rig_arrive(2, strlen(HEAD STREAM), 0);
		rig_read_bytes(3, all, strlen(all));
		reply(11);
		rig_write(12,
			  "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nHTTP/1.1 204 No\r\n\r\n");
		reply(42);
		rig_finish(100);
		assert_int_equal(rig.count, 2);
		assert_ms(0, F_SERVER_TTFT, 10);
		assert_ms(1, F_SERVER_TTFT, 40);
	}
}

TEST(a_request_gives_the_same_record_however_it_is_spelled)
{
#define BODY "{\"messages\":[{\"model\":\"no\"}],\"model\":\"m\\u00e9\",\"stream\":true}"
#define TRACE "0af7651916cd43dd8448eb211c80319c"
#define IDS(end) "X-Request-Id: r" end "traceparent: 00-" TRACE "-b7ad6b7169203331-01" end
	static const char *const requests[] = {
		"POST " CHAT " HTTP/1.1\r\n" IDS("\r\n") "Content-Length: 61\r\n\r\n" BODY,
		"POST " CHAT
		"?api_key=k HTTP/1.0\r\n" IDS(" \t\r\n") "content-length:61\r\n\r\n" BODY,
		"POST http://u:p@h" CHAT
		" HTTP/1.1\r\n" IDS("\r\n") "x-request-id: second\r\nEmpty:\r\n"
					    "Transfer-Encoding: Chunked\r\n\r\n3D;a=b\r\n" BODY
					    "\r\n0\r\nA: b\r\n\r\n",
		"POST " CHAT " HTTP/1.1\r\nEmpty: \r\nConnection: Upgrade\r\nUpgrade: h2c\r\n" IDS(
			"\r\n") "Content-Length: 61\r\n\r\n" BODY,
		"POST " CHAT " HTTP/1.1\n" IDS("\n") "Content-Length: 61\n\n" BODY,
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(requests); i++) {
		rig_start();
		rig.piece_bytes = i % 2;
		rig_connect(0);
		rig_receive(0, requests[i / 2]);
		reply(10);
		rig_finish(100);
		if (rig.count != 1 || rig.records[0].outcome != OUTCOME_OK)
			fail_msg("%s", requests[i / 2]);
		assert_text(0, F_PATH, CHAT);
		assert_text(0, F_MODEL, "m\xc3\xa9");
		assert_text(0, F_REQUEST_ID, "r");
		assert_text(0, F_TRACE_ID, TRACE);
		assert_number(0, F_REQUEST_BYTES, 61);
	}
}

TEST(a_compressed_request_is_read)
{
	char packed[128], head[128];
	unsigned long size = sizeof(packed);

	compress((unsigned char *)packed, &size, (const unsigned char *)"{\"model\":\"m\"}", 13);
	snprintf(
		head, sizeof(head),
		"POST /generate HTTP/1.1\r\nContent-Encoding: deflate\r\nContent-Length: %lu\r\n\r\n",
		size);
	rig_start();
	rig_connect(0);
	rig_receive(0, head);
	rig_read_bytes(0, packed, size);
	rig_finish(100);
	assert_text(0, F_MODEL, "m");
	assert_text(0, F_OUTCOME, "unfinished");
	assert_ms(0, F_WAITED, 100);
}

TEST(a_reply_that_ends_with_the_connection_is_whole_and_a_cut_one_is_an_error)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(5, "HTTP/1.0 200 OK\r\n\r\n" TOKEN);
	signal_socket(9, RECORD_SHUT);
	rig_connect(10);
	rig_post(10, CHAT, "", STREAM);
	rig_write(15, STREAM_HEAD);
	rig_chunk(15, TOKEN);
	signal_socket(19, RECORD_SHUT);
	rig_finish(100);
	assert_text(0, F_OUTCOME, "ok");
	assert_text(1, F_OUTCOME, "error");
	assert_ms(1, F_SERVER_TTFT, 5);
}

TEST(a_reply_that_is_not_streamed_has_no_ttft)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM); /* the server does not stream, though asked to */
	rig_write(50,
		  "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 41\r\n\r\n"
		  "{\"choices\":[{\"message\":{\"content\":\"a\"}}]}");
	rig_post(60, CHAT, "", "{}");
	rig_write(70, "HTTP/1.1 429 Busy\r\nContent-Length: 0\r\n\r\n");
	rig_finish(100);
	assert_text(0, F_OUTCOME, "ok");
	assert_number(0, F_STREAM, false);
	assert_unknown(0, F_TTFT);
	assert_unknown(0, F_WAITED);
	assert_ms(0, F_TOTAL, 50);
	assert_text(1, F_OUTCOME, "error");
	assert_number(1, F_HTTP_STATUS, 429);
}

TEST(a_token_written_after_the_client_left_is_no_first_token)
{
	rig_start();
	rig_connect(0);
	rig_arrive(0, strlen(HEAD STREAM), 0);
	signal_socket(30, RECORD_PEER_LEFT);
	rig_read_bytes(90, HEAD STREAM, strlen(HEAD STREAM));
	reply(95);
	rig_finish(100);
	assert_text(0, F_OUTCOME, "abandoned");
	assert_unknown(0, F_TTFT);
	assert_ms(0, F_WAITED, 30);
}

TEST(a_client_that_hangs_up_on_the_last_event_has_not_abandoned)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(5, STREAM_HEAD);
	/* The close is seen before the send that provoked it. */
	signal_socket(21, RECORD_PEER_LEFT);
	signal_socket(21, RECORD_CLOSED);
	rig_chunk(20, TOKEN "data: [DONE]\n\n");
	rig_finish(1000);
	assert_text(0, F_OUTCOME, "ok");
	assert_ms(0, F_TOTAL, 20);
}

TEST(a_held_token_is_transmitted_with_the_packet_that_has_its_last_byte)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(1, STREAM_HEAD "5ff\r\n");
	rig.holding = true;

	uint32_t start = rig_write_offset(), size = strlen(TOKEN);

	rig_write(10, TOKEN TOKEN);
	for (uint32_t i = 0; i < 3; i++)
		rig_record(90, (struct socket_record){ .kind = RECORD_TRANSMITTED,
						       .offset = start + size - i,
						       .length = 1,
						       .sent_ns = AT(60 - 10 * i) });
	rig_finish(100);
	assert_ms(0, F_TRANSMIT, 40);
	assert_ms(0, F_TTFT, 50 + RIG_RTT_MS);
}

TEST(missing_bytes_lose_that_request_and_not_the_next)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(1, STREAM_HEAD);
	rig_skip_written(50);
	rig_chunk(20, TOKEN);
	rig_chunk(20, "");
	rig_post(30, CHAT, "", STREAM);
	reply(45);
	rig_finish(100);
	assert_text(0, F_OUTCOME, "lost");
	assert_number(0, F_EVENTS_LOST, true);
	assert_unknown(0, F_TTFT);
	assert_ms(1, F_SERVER_TTFT, 15);
	assert_number(1, F_EVENTS_LOST, false);
}

TEST(other_protocols_are_muted_and_named)
{
	rig_start();
	rig_connect(0);
	rig_receive(0, "\x16\x03\x01\x02");
	rig_connect(0);
	rig_receive(0, "PRI * HTTP/3.0\r\n\r\nSM\r\n\r\n");
	rig_connect(0);
	rig_receive(0, "POST \x01\x02 nonsense");
	rig_finish(100);
	assert_int_equal(rig.mutes, 3);
	assert_int_equal(rig.warnings, 1U << WARNING_TLS);
	assert_int_equal(rig.count, 0);
}

TEST(a_client_on_the_http_port_cannot_pass_for_an_engine)
{
	struct buffer outputs = unit_read_file("tests/data/vllm-0.10.2/outputs.zmtp");

	for (int is_own_port = 0; is_own_port < 2; is_own_port++) {
		rig_start();
		rig.port = 8000;
		rig_connect(0);
		rig_post(0, CHAT, "", STREAM);
		rig.port += is_own_port;
		rig_connect(1);
		rig_read_bytes(1, "\xff", 1);
		rig_read_bytes(1, outputs.data, outputs.size);
		rig_finish(100);
		assert_text(0, F_ENGINE, is_own_port ? "vllm" : "(null)");
	}
	buffer_free(&outputs);
}

TEST(a_socket_that_is_first_known_by_a_loss_is_still_tcp)
{
	rig_start();
	rig_take(&(struct socket_record){ AT(0), rig_next_socket(), .kind = RECORD_DROPPED }, NULL);
	rig_connect(0);
	rig_arrive(1, strlen(HEAD STREAM), 0);
	rig_read_bytes(4, HEAD STREAM, strlen(HEAD STREAM));
	reply(10);
	rig_finish(100);
	assert_ms(0, F_SOCKET_WAIT, 3);
}

TEST(a_reply_in_an_unknown_encoding_is_lost_and_not_tokenless)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(5, "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\nContent-Length: 2\r\n\r\nxx");
	rig_finish(100);
	assert_text(0, F_OUTCOME, "lost");
}

TEST(too_deep_a_pipeline_costs_its_connection)
{
	rig_start();
	rig_connect(0);
	for (int i = 0; i <= MAX_PIPELINED; i++)
		rig_post(0, CHAT, "", STREAM);
	rig_finish(100);
	assert_text(0, F_OUTCOME, "lost");
	assert_int_equal(rig.warnings, 1U << WARNING_LIMIT);
}

TEST(damaged_bytes_never_break_the_sums_or_the_next_connection)
{
	static const char whole[] = HEAD STREAM STREAM_HEAD "31\r\n" TOKEN "\r\n0\r\n\r\n";
	size_t request_bytes = strlen(HEAD STREAM);
	unsigned int seed = 1;

	for (int round = 0; round < 1000; round++) {
		char bytes[sizeof(whole)];

		memcpy(bytes, whole, sizeof(whole));
		for (int i = 0; i <= round % 4; i++)
			bytes[rand_r(&seed) % strlen(whole)] = (char)rand_r(&seed);
		rig_start();
		rig.piece_bytes = round % 7;
		rig_connect(0);
		rig_read_bytes(1, bytes, request_bytes);
		rig_write_bytes(2, bytes + request_bytes, strlen(whole) - request_bytes);
		signal_socket(3, RECORD_SHUT);
		rig_connect(10);
		rig_post(10, CHAT, "", STREAM);
		reply(17);
		rig_finish(100);
		assert_ms(rig.count - 1, F_SERVER_TTFT, 7);
	}
}
