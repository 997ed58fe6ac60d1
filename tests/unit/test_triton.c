/*
 * Triton's gRPC API, in cases that a real client cannot be made to send. The integration test
 * test_http2.py checks the fields.
 */
#include "tests/unit/frames.h"
#include "tests/unit/protobuf_writer.h"
#include "wire/http/triton_call.h"

#define CALL "/inference.GRPCInferenceService/ModelStreamInfer"
#define NO_FLAG (-1)

/* If damage_period is not 0, about one byte in that many is corrupted. */
static unsigned int damage_period, damage_seed = 1;

static void put_tensor(struct buffer *to, const char *name)
{
	struct buffer tensor = {};

	put_text(&tensor, 1, name);
	put_bytes(to, 5, tensor.data, tensor.size);
	buffer_free(&tensor);
}

/* Sends the message in two frames, and frees it. */
static void send_message(double ms, enum sender sender, struct buffer *message)
{
	char bytes[256] = { [4] = (char)message->size };
	size_t size = 5 + message->size;

	memcpy(bytes + 5, message->data, message->size);
	buffer_free(message);
	for (size_t i = 0; damage_period && i < size; i++)
		if (rand_r(&damage_seed) % damage_period == 0)
			bytes[i] = (char)(rand_r(&damage_seed) % 256 >> rand_r(&damage_seed) % 8);
	h2_frame(ms, sender, NGHTTP2_DATA, 0, 1, bytes, 3);
	h2_frame(ms, sender, NGHTTP2_DATA, 0, 1, bytes + 3, size - 3);
}

/* flag is the name of an input that is true. */
static void ask(double ms, const char *id, const char *flag)
{
	struct buffer request = {};

	put_text(&request, 1, "llm");
	put_text(&request, 3, id);
	put_tensor(&request, "text_input");
	put_tensor(&request, flag);
	put_bytes(&request, 7, "\2\0\0\0hi", 6);
	put_text(&request, 7, "\1");
	send_message(ms, CLIENT, &request);
}

static void respond(double ms, const char *id, const char *error, int is_final)
{
	struct buffer response = {}, wrapper = {};
	char parameter[] = "\x0a\x15triton_final_response\x12\2\x08?";

	put_text(&response, 3, id);
	parameter[sizeof(parameter) - 2] = (char)is_final;
	if (is_final != NO_FLAG)
		put_bytes(&response, 4, parameter, sizeof(parameter) - 1);
	if (error) {
		put_text(&wrapper, 1, error);
	} else {
		put_tensor(&response, "text_output");
		put_bytes(&response, 6, "\1\0\0\0a", 5);
	}
	put_bytes(&wrapper, 2, response.data, response.size);
	buffer_free(&response);
	send_message(ms, SERVER, &wrapper);
}

static void open_call(bool midway, size_t piece_bytes)
{
	h2_start(midway, piece_bytes);
	if (midway)
		return;
	h2_headers(0, CLIENT, 0, 1, POST_TO(CALL));
	h2_headers(0, SERVER, 0, 1, STATUS("200"));
}

static void end_call(double ms, const char *status)
{
	h2_headers(ms, SERVER, END_STREAM, 1, HEADERS_OF("grpc-status", status));
	h2_finish(ms + 100);
}

TEST(triton_requests_on_one_call_are_told_apart_however_they_are_cut)
{
	for (size_t piece_bytes = 0; piece_bytes < 20; piece_bytes++) {
		open_call(false, piece_bytes);
		ask(1, "a", "stream");
		ask(2, "b", "stream");
		respond(12, "b", NULL, false);
		respond(21, "a", NULL, true);
		respond(32, "b", NULL, true);
		ask(40, "a", "stream");
		respond(45, "a", NULL, true);
		end_call(500, "14");
		assert_ms(0, F_SERVER_TTFT, 20);
		assert_ms(1, F_SERVER_TTFT, 10);
		assert_ms(1, F_TOTAL, 30);
		assert_ms(2, F_SERVER_TTFT, 5);
		assert_text(2, F_OUTCOME, "ok");
	}
}

TEST(triton_loses_an_id_that_is_reused_with_no_final_response_between)
{
	open_call(false, 0);
	ask(1, "", "stream");
	respond(11, "", NULL, NO_FLAG);
	ask(20, "", "stream");
	respond(21, "", NULL, NO_FLAG);
	end_call(50, "0");
	assert_ms(0, F_SERVER_TTFT, 10);
	assert_text(1, F_OUTCOME, "lost");
	assert_unknown(1, F_TTFT);
}

TEST(triton_joined_midway_pairs_no_request_whose_id_an_unseen_request_may_share)
{
	open_call(true, 0);
	h2_data(1, SERVER, 0, 1, "the tail of a message");
	respond(2, "running", NULL, false);
	ask(3, "running", "stream");
	ask(3, "", "stream");
	ask(3, "new", "stream");
	respond(4, "running", NULL, false);
	respond(4, "", NULL, false);
	respond(13, "new", NULL, true);
	end_call(50, "0");
	assert_unknown(record_named("running"), F_TTFT);
	assert_unknown(record_named(""), F_TTFT);
	assert_text(record_named(""), F_OUTCOME, "lost");
	assert_ms(record_named("new"), F_SERVER_TTFT, 10);
}

TEST(triton_does_not_take_a_second_token_for_a_first_that_it_could_not_read)
{
	open_call(false, 0);
	ask(1, "a", "stream");
	h2_frame(5, SERVER, NGHTTP2_DATA, 0, 1, "\1\0\0\0\4zstd", 9);
	respond(10, "a", NULL, true);
	end_call(50, "0");
	assert_text(0, F_OUTCOME, "lost");
	assert_unknown(0, F_TTFT);
}

TEST(triton_gives_an_error_with_no_id_only_to_a_lone_request)
{
	open_call(false, 0);
	ask(1, "lone", "stream");
	respond(2, "", "no such model", NO_FLAG);
	ask(3, "a", "stream");
	ask(3, "b", "stream");
	respond(4, "", "no such model", NO_FLAG);
	respond(5, "b", NULL, true);
	end_call(50, "0");
	assert_text(record_named("lone"), F_OUTCOME, "error");
	assert_text(record_named("a"), F_OUTCOME, "lost");
	assert_text(record_named("b"), F_OUTCOME, "ok");
}

TEST(triton_takes_a_stop_request_for_a_disconnect)
{
	open_call(false, 0);
	ask(1, "a", "stream");
	ask(31, "a", "stop");
	respond(32, "a", NULL, true);
	end_call(50, "0");
	assert_int_equal(rig.count, 1);
	assert_text(0, F_OUTCOME, "abandoned");
	assert_ms(0, F_WAITED, 30);
}

TEST(triton_ignores_a_stop_or_a_disconnect_that_has_no_request)
{
	open_call(false, 0);
	ask(1, "a", "stop");
	respond(2, "b", "x", false);
	rig_record(3, (struct socket_record){ .kind = RECORD_PEER_LEFT });
	h2_finish(50);
	assert_int_equal(rig.count, 0);
}

TEST(triton_does_not_call_abandoned_what_may_have_ended_unmarked)
{
	open_call(false, 0);
	ask(1, "a", "stream");
	respond(11, "a", NULL, NO_FLAG);
	ask(20, "b", "stream");
	h2_reset(30, CLIENT, 1);
	h2_finish(100);
	assert_text(record_named("a"), F_OUTCOME, "lost");
	assert_ms(record_named("a"), F_SERVER_TTFT, 10);
	assert_text(record_named("b"), F_OUTCOME, "abandoned");
}

TEST(triton_requests_are_bounded)
{
	open_call(false, 0);
	ask(1, "oldest", "stream");
	for (int i = 0; i < MAX_TRITON_REQUESTS; i++) {
		char id[16];

		snprintf(id, sizeof(id), "%d", i);
		respond(2, id, NULL, false);
	}
	h2_finish(100);
	assert_text(0, F_OUTCOME, "lost");
	assert_int_equal(rig.warnings, 1U << WARNING_LIMIT);
}

TEST(damaged_frames_and_messages_never_break_the_sums_or_the_next_connection)
{
	for (int round = 0; round < 1500; round++) {
		open_call(round % 2, round % 3 ? 0 : round % 17);
		damage_period = 20 + round % 50;
		for (int i = 1; i < 5; i++) {
			uint8_t noise[24];

			ask(i, i % 2 ? "a" : "b", "stream");
			respond(i, "a", i == 4 ? "error" : NULL, i % 3 - 1);
			for (size_t at = 0; at < sizeof(noise); at++)
				noise[at] = rand_r(&damage_seed) % 256 >> rand_r(&damage_seed) % 8;
			h2_frame(i, noise[0] & 1, noise[1] % 11, noise[2], noise[3] % 6, noise + 5,
				 noise[4] % 20);
		}
		damage_period = 0;
		rig.is_midway = false;
		rig_connect(10);
		rig_post(10, CHAT, "X-Request-Id: next\r\n", STREAM);
		rig_write(17, STREAM_HEAD);
		rig_chunk(17, TOKEN);
		h2_finish(100);
		assert_ms(record_named("next"), F_SERVER_TTFT, 7);
	}
}
