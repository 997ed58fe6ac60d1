/* HTTP/2: framing, HPACK, and joining a connection midway. */
#include "tests/unit/frames.h"
#include "wire/http/http2.h"

#define MIDWAY_WARNING (UINT64_C(1) << WARNING_HTTP2_MIDWAY)
#define EVENTS HEADERS_OF(":status", "200", "content-type", "text/event-stream")

static void ask(double ms, uint32_t stream, const char *id)
{
	h2_headers(ms, CLIENT, 0, stream,
		   HEADERS_OF(":method", "POST", ":path", CHAT, "x-request-id", id));
	h2_data(ms, CLIENT, END_STREAM, stream, STREAM);
}

static void answer(double ms, uint32_t stream)
{
	h2_headers(ms, SERVER, 0, stream, EVENTS);
	h2_data(ms, SERVER, END_STREAM, stream, TOKEN);
}

TEST(http2_is_read_however_it_is_framed_and_cut)
{
	for (size_t piece_bytes = 0; piece_bytes < 30; piece_bytes++) {
		uint8_t block[256] = { 3, 0, 0, 0, 0, 16 }, first[11] = {};

		h2_start(false, piece_bytes);
		/* Padded, with a priority, and continued in the middle of a header. */
		size_t size = h2_deflate(CLIENT,
					 HEADERS_OF(":method", "POST", ":path",
						    "/v1/completions?k=1", "x-request-id", "a"),
					 block + 6, sizeof(block) - 6);

		memcpy(first, block, 8);
		h2_frame(1, CLIENT, NGHTTP2_HEADERS, NGHTTP2_FLAG_PADDED | NGHTTP2_FLAG_PRIORITY, 1,
			 first, sizeof(first));
		h2_frame(2, CLIENT, NGHTTP2_CONTINUATION, NGHTTP2_FLAG_END_HEADERS, 1, block + 8,
			 size - 2);
		ask(3, 3, "b");
		h2_data(4, CLIENT, NGHTTP2_FLAG_PADDED, 1, "\2" STREAM "{{");
		h2_headers(5, CLIENT, END_STREAM, 1, HEADERS_OF("checksum", "0"));
		h2_headers(6, SERVER, 0, 1, STATUS("103"));
		h2_frame(6, SERVER, 0xf0, 0xff, 1, TOKEN, strlen(TOKEN));

		/*
		 * The PUSH_PROMISE adds entries to HPACK's table, which the replies then refer to.
		 */
		size = h2_deflate(SERVER, EVENTS, block + 4, sizeof(block) - 4);
		h2_frame(7, SERVER, NGHTTP2_PUSH_PROMISE, NGHTTP2_FLAG_END_HEADERS, 1,
			 memcpy(block, (uint8_t[]){ 0, 0, 0, 2 }, 4), size + 4);
		h2_headers(8, SERVER, 0, 1, EVENTS);
		h2_data(9, SERVER, NGHTTP2_FLAG_PADDED, 1, "\3data: {\"choices\":[{\"te\n\n\n");
		answer(20, 3);
		h2_data(31, SERVER, 0, 1, "xt\":\"a\"}]}\n\n");
		h2_headers(41, SERVER, END_STREAM, 1, HEADERS_OF("checksum", "0"));
		h2_finish(100);
		assert_int_equal(rig.count, 2);
		assert_ms(record_named("b"), F_SERVER_TTFT, 17);
		assert_text(1, F_OUTCOME, "ok");
		assert_text(1, F_PATH, "/v1/completions");
		assert_number(1, F_REQUEST_BYTES, strlen(STREAM));
		assert_ms(1, F_UPLOAD, 4);
		assert_ms(1, F_FIRST_BYTE, 7);
		assert_ms(1, F_SERVER_TTFT, 30);
		assert_ms(1, F_TOTAL, 40);
		assert_int_equal(rig.warnings | rig.mutes, 0);
	}
}

TEST(http2_follows_changes_in_the_size_of_the_table)
{
	static const size_t sizes[] = { 4096, 0, 64 * KIB, 64 * KIB, 100 };

	h2_start(false, 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		nghttp2_hd_deflate_change_table_size(peers.deflaters[CLIENT], sizes[i]);
		ask(i, 2 * i + 1, "same");
		answer(i, 2 * i + 1);
	}
	h2_finish(100);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		assert_text(i, F_REQUEST_ID, "same");
}

TEST(http2_resets_and_goaway_end_only_their_streams)
{
	h2_start(false, 0);
	ask(1, 1, "left");
	ask(1, 3, "failed");
	ask(1, 5, "kept");
	ask(1, 7, "refused");
	h2_reset(11, CLIENT, 1);
	answer(12, 1);
	h2_reset(13, SERVER, 3);
	h2_frame(14, SERVER, NGHTTP2_GOAWAY, 0, 0, "\0\0\0\5\0\0\0\0bye", 11);
	answer(21, 5);
	h2_finish(100);
	assert_text(record_named("left"), F_OUTCOME, "abandoned");
	assert_ms(record_named("left"), F_WAITED, 10);
	assert_text(record_named("failed"), F_OUTCOME, "error");
	assert_text(record_named("refused"), F_OUTCOME, "error");
	assert_ms(record_named("kept"), F_SERVER_TTFT, 20);
}

TEST(http2_joined_midway_knows_only_the_headers_that_it_saw)
{
	h2_start(true, 0);
	peers.is_unseen = true;
	ask(0, 1, "old");
	ask(0, 3, "old");
	answer(0, 1);
	peers.is_unseen = false;
	rig_write(1, "the tail of a frame");
	answer(2, 3);
	for (uint32_t i = 0; i < 3; i++) {
		ask(10, 5 + 2 * i, i ? "new" : "old");
		answer(20 + i, 5 + 2 * i);
	}
	h2_finish(100);
	assert_int_equal(rig.count, 3);
	assert_int_equal(rig.warnings, MIDWAY_WARNING);
	/* The name of that header is in the part of the table that was missed. */
	for (int i = 0; i < 3; i++) {
		assert_unknown(i, F_REQUEST_ID);
		assert_text(i, F_OUTCOME, "ok");
		assert_ms(i, F_SERVER_TTFT, 10 + i);
	}
}

TEST(http2_joined_midway_reads_what_is_added_to_the_table_later)
{
	h2_start(true, 0);
	for (uint32_t i = 0; i < 2; i++) {
		ask(10, 5 + 2 * i, "new");
		answer(20, 5 + 2 * i);
	}
	h2_finish(100);
	assert_text(1, F_REQUEST_ID, "new");
}

TEST(http2_with_no_path_tells_the_api_by_its_fields)
{
	static const char *const replies[][2] = {
		{ "data: {\"choices\":[{\"delta\":{\"role\":\"a\"}}]}\n\n", TOKEN },
		{ "data: {\"type\":\"message_start\"}\n\n",
		  "data: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"a\"}}\n\n" },
		{ "data: {\"type\":\"response.created\"}\n\n",
		  "data: {\"type\":\"response.output_text.delta\",\"delta\":\"a\"}\n\n" },
		{ "{\"response\":\"\",\"done\":false}\n", "{\"response\":\"a\",\"done\":false}\n" },
		{ "data: {\"content\":\"\",\"stop\":false}\n\n",
		  "data: {\"content\":\"a\",\"stop\":false}\n\n" },
		{ "data: {\"text_output\":\"\"}\n\n", "data: {\"text_output\":\"a\"}\n\n" },
	};
	uint32_t stream = 1;

	h2_start(true, 0);
	for (size_t i = 0; i <= ARRAY_SIZE(replies); i++, stream += 2) {
		size_t which = i % ARRAY_SIZE(replies);

		/*
		 * POST, and a path from the missed part of the table. The last case is an
		 * embedding.
		 */
		h2_frame(1, CLIENT, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, "\x83\xc0",
			 2);
		h2_data(1, CLIENT, END_STREAM, stream,
			i == which ? "{\"prompt\":\"a\",\"stream\":true}" : "{\"input\":\"a\"}");
		h2_headers(1, SERVER, 0, stream, STATUS("200"));
		h2_data(1, SERVER, 0, stream, replies[which][0]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(replies); i++)
		h2_data(11, SERVER, END_STREAM, 1 + 2 * i, replies[i][1]);
	h2_finish(100);
	assert_int_equal(rig.count, ARRAY_SIZE(replies));
	for (size_t i = 0; i < rig.count; i++) {
		assert_unknown(i, F_PATH);
		assert_ms(i, F_SERVER_TTFT, 10);
	}
}

TEST(http2_with_an_unknown_status_or_encoding_is_lost_and_not_tokenless)
{
	static const char *const heads[] = { "\xc0", "\x88\xc0" };

	for (size_t i = 0; i < ARRAY_SIZE(heads); i++) {
		h2_start(true, 0);
		ask(1, 1, "a");
		h2_frame(2, SERVER, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 1, heads[i], i + 1);
		h2_data(3, SERVER, END_STREAM, 1, "\x1f\x8b\x08");
		h2_finish(100);
		assert_text(0, F_OUTCOME, "lost");
	}
}

TEST(http2_is_joined_again_after_a_loss)
{
	h2_start(false, 0);
	ask(1, 1, "cut");
	rig_skip_written(30);
	rig_write(2, "the tail of a frame");
	answer(3, 1);
	ask(10, 3, "next");
	answer(15, 3);
	h2_finish(100);
	assert_text(0, F_OUTCOME, "lost");
	assert_unknown(0, F_TTFT);
	assert_ms(1, F_SERVER_TTFT, 5);
	assert_int_equal(rig.warnings | rig.mutes, 0);
}

TEST(http2_streams_are_bounded)
{
	h2_start(false, 0);
	ask(1, 1, "kept");
	for (uint32_t i = 1; i < MAX_STREAMS; i++)
		h2_headers(1, CLIENT, 0, 2 * i + 1, POST_TO("/other"));
	ask(1, 2 * MAX_STREAMS + 1, "over");
	answer(5, 1);
	h2_finish(100);
	assert_int_equal(rig.count, 1);
	assert_text(0, F_OUTCOME, "ok");
	assert_int_equal(rig.warnings, 1U << WARNING_LIMIT);
}

TEST(bytes_that_resemble_a_frame_do_not_hide_http1)
{
	h2_start(true, 0);
	h2_bytes(1, CLIENT, "\0\x30\0\0\0\0\0\0\1 of an upload", 22);
	rig_post(10, CHAT, "", STREAM);
	rig_write(15, STREAM_HEAD);
	rig_chunk(15, TOKEN);
	h2_finish(100);
	assert_ms(0, F_SERVER_TTFT, 5);
	assert_int_equal(rig.warnings | rig.mutes, 0);
}

TEST(bytes_that_resemble_a_frame_do_not_hide_an_engine_channel)
{
	struct buffer outputs = unit_read_file("tests/data/vllm-0.10.2/outputs.zmtp");

	h2_start(true, 0);
	/*
	 * A short ZMTP frame, which also looks like the header of an HTTP/2 frame of 1,792 bytes.
	 */
	h2_bytes(1, CLIENT, "\0\7\0\0\0\0\0\0\1", 9);
	h2_bytes(2, CLIENT, outputs.data, outputs.size);
	rig_connect(3);
	rig_post(3, CHAT, "", STREAM);
	h2_finish(100);
	buffer_free(&outputs);
	assert_text(0, F_ENGINE, "vllm");
	assert_int_equal(rig.warnings & MIDWAY_WARNING, 0);
	assert_int_equal(rig.mutes, 0);
}
