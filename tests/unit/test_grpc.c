/*
 * The engines' gRPC services, in cases that real servers cannot be made to give. The integration
 * test test_grpc.py checks the field numbers against those servers.
 */
#include "engine/engine.h"
#include "tests/unit/frames.h"
#include "tests/unit/protobuf_writer.h"

enum service { VLLM, SGLANG, RUST, SERVICES };

static const char *const paths[] = {
	"/vllm.grpc.engine.VllmEngine/Generate",
	"/sglang.grpc.scheduler.SglangScheduler/Generate",
	"/vllm.Inference/GenerateStream",
};

static enum service service;
/* If damage_period is not 0, about one byte in that many is corrupted. */
static unsigned int damage_period, damage_seed = 1;

/* Sends the message, and frees it. */
static void send_message(double ms, enum sender sender, uint32_t stream, struct buffer *message)
{
	struct buffer bytes = {};

	buffer_append(&bytes, (char[]){ 0, 0, 0, (char)(message->size >> 8), (char)message->size },
		      5);
	buffer_append(&bytes, message->data, message->size);
	for (size_t i = 0; damage_period && i < bytes.size; i++)
		if (rand_r(&damage_seed) % damage_period == 0)
			bytes.data[i] = (char)(rand_r(&damage_seed) % 64);
	h2_frame(ms, sender, NGHTTP2_DATA, sender == CLIENT ? END_STREAM : 0, stream, bytes.data,
		 bytes.size);
	buffer_free(&bytes);
	buffer_free(message);
}

/* With midway, an unseen call has put the headers into HPACK's table. path is then not seen. */
static void open_call(double ms, uint32_t stream, const char *path)
{
	if (rig.is_midway)
		h2_frame(ms, CLIENT, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, "\x83\xbe",
			 2);
	else
		h2_headers(ms, CLIENT, 0, stream, POST_TO(path));
}

static void ask(double ms, uint32_t stream, const char *id, bool streams)
{
	struct buffer request = {}, prompt = {};

	open_call(ms, stream,
		  service == RUST && !streams ? "/vllm.Inference/Generate" : paths[service]);
	put_text(&request, 1, id);
	if (service == RUST) {
		put_text(&request, 2, "tiny");
		put_text(&request, 3, "secret");
	} else {
		put_text(&prompt, 1, "secret");
		put_text(&prompt, 2, "\5\6\7");
		put_message(&request, 2, &prompt);
	}
	put_text(&request, service == RUST ? 8 : 4, "\x40\x41");
	if (streams && service != RUST)
		put_number(&request, service == VLLM ? 5 : 17, 1);
	send_message(ms, CLIENT, stream, &request);
	h2_headers(ms, SERVER, 0, stream, STATUS("200"));
}

static void respond(double ms, uint32_t stream, int number, struct buffer *inner)
{
	struct buffer response = {};

	if (service == SGLANG)
		put_text(&response, 1, "id");
	put_message(&response, number + (service == SGLANG), inner);
	send_message(ms, SERVER, stream, &response);
}

/* The prompt has 30 tokens, of which 16 were cached. */
static void give_tokens(double ms, uint32_t stream, int choice, int count)
{
	struct buffer chunk = {}, ids = {};

	if (service == RUST) {
		put_number(&chunk, 1, choice);
		put_text(&chunk, 2, "secret");
		put_number(&chunk, 3, count);
		respond(ms, stream, 2, &chunk);
		return;
	}
	for (int i = 0; i < count; i++)
		put_varint(&ids, 100000);
	put_message(&chunk, 1, &ids);
	put_number(&chunk, 2, 30);
	put_number(&chunk, 4, 16);
	put_number(&chunk, service == VLLM ? 7 : 8, choice);
	respond(ms, stream, 1, &chunk);
}

static void finish(double ms, uint32_t stream, int choice, const char *reason, int total)
{
	struct buffer complete = {}, info = {};

	if (service == RUST) {
		put_number(&info, 1, total);
		put_number(&info, 2, 1);
		put_number(&info, 9, 16);
		put_number(&complete, 1, choice);
		put_message(&complete, 8, &info);
	} else {
		put_text(&complete, 2, reason);
		put_number(&complete, 3, 30);
		put_number(&complete, 4, total);
		put_number(&complete, 5, 16);
		put_number(&complete, service == VLLM ? 8 : 11, choice);
	}
	respond(ms, stream, 2, &complete);
}

static void end_call(double ms, uint32_t stream, const char *status)
{
	h2_headers(ms, SERVER, END_STREAM, stream, HEADERS_OF("grpc-status", status));
}

/* vLLM's total in a stream is that of the last chunk. */
static void play_stream(void)
{
	ask(1, 1, "id", true);
	give_tokens(21, 1, 0, 1);
	give_tokens(31, 1, 0, 200);
	finish(31, 1, 0, "length", service == VLLM ? 200 : 201);
	end_call(32, 1, "0");
}

TEST(a_grpc_stream_gives_a_whole_record_with_or_without_its_path)
{
	for (int i = 0; i < SERVICES * 6; i++) {
		bool midway = i / SERVICES % 2;

		service = i % SERVICES;
		h2_start(midway, midway ? 9 * (i / (2 * SERVICES)) : i / (2 * SERVICES));
		play_stream();
		h2_finish(100);
		assert_int_equal(rig.count, 1);
		assert_text(0, F_OUTCOME, "ok");
		assert_text(0, F_RESPONSE_ID, "id");
		assert_text(0, F_PATH, midway ? "(null)" : paths[service]);
		assert_text(0, F_MODEL, service == RUST && !midway ? "tiny" : "(null)");
		assert_text(0, F_FINISH_REASON, "length");
		assert_ms(0, F_SERVER_TTFT, 20);
		assert_number(0, F_STREAM, 1);
		assert_number(0, F_PROMPT_TOKENS, service == RUST ? UNKNOWN : 30);
		assert_number(0, F_CACHED_TOKENS, 16);
		assert_number(0, F_OUTPUT_TOKENS, 201);
		assert_false(rig.records[0].estimated[F_OUTPUT_TOKENS]);
	}
}

TEST(a_grpc_call_that_is_not_streamed_has_its_counts_and_no_first_token)
{
	for (int i = 0; i < SERVICES * 2; i++) {
		service = i % SERVICES;
		h2_start(i / SERVICES, 0);
		ask(1, 1, "id", false);
		finish(21, 1, 0, "length", 7);
		finish(21, 1, 1, "length", 5);
		end_call(22, 1, "0");
		h2_finish(100);
		assert_text(0, F_OUTCOME, "ok");
		assert_number(0, F_STREAM, 0);
		assert_number(0, F_OUTPUT_TOKENS, 12);
		assert_unknown(0, F_TTFT);
	}
}

TEST(how_a_grpc_call_ends_gives_its_outcome)
{
	struct buffer message = {};

	service = VLLM;
	h2_start(false, 0);
	for (uint32_t i = 0; i < 7; i++) {
		ask(1 + i, 1 + 2 * i, (char[]){ (char)('a' + i), 0 }, true);
		give_tokens(10 + i, 1 + 2 * i, 0, 1);
	}
	end_call(20, 1, "13");
	h2_reset(21, CLIENT, 3);
	/* A router drops a call as soon as it has the last response. */
	finish(22, 5, 0, "stop", 1);
	h2_reset(22, CLIENT, 5);
	finish(23, 7, 0, "error", 1);
	end_call(23, 7, "0");
	/* A release has moved a field. */
	put_text(&message, 2, "secret");
	respond(24, 9, 1, &message);
	end_call(24, 9, "0");
	open_call(25, 15, "/vllm.grpc.engine.VllmEngine/Abort");
	put_text(&message, 1, "other");
	put_text(&message, 1, "f");
	send_message(25, CLIENT, 15, &message);
	finish(26, 11, 0, "abort", 0);
	end_call(26, 11, "0");
	/* The status is in the part of HPACK's table that was missed, or is absent. */
	h2_headers(27, SERVER, END_STREAM, 13, HEADERS_OF("other", "0"));
	h2_finish(2000);

	const char *outcomes[] = {
		"error", "abandoned", "ok", "error", "lost", "abandoned", "lost"
	};

	assert_int_equal(rig.count, ARRAY_SIZE(outcomes));
	for (size_t i = 0; i < rig.count; i++)
		assert_text(i, F_OUTCOME, outcomes[rig.records[i].text[F_RESPONSE_ID][0] - 'a']);
}

TEST(another_services_call_with_no_path_gets_no_record)
{
	/* An embedding, one with images, a text in place of the id, and a store's key and value. */
	const char *const requests[] = {
		"\x0a\2id\x12\3\x12\1\5",
		"\x0a\2id\x12\3\x12\1\5\x22\2\x08\1\x2a\2\x08\1",
		"\x0a\3a b\x12\3\x12\1\5\x22\2\x08\1",
		"\x0a\3key\x12\5value\x20\1",
	};

	service = VLLM;
	h2_start(true, 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(requests); i++) {
		struct buffer request = {};

		open_call(i, 1 + 2 * i, NULL);
		buffer_append(&request, requests[i], strlen(requests[i]));
		send_message(i, CLIENT, 1 + 2 * i, &request);
		give_tokens(i, 1 + 2 * i, 0, 1);
		end_call(i, 1 + 2 * i, "0");
	}
	ask(10, 99, "generation", true);
	h2_finish(100);
	assert_int_equal(rig.count, 1);
	assert_text(0, F_RESPONSE_ID, "generation");
}

TEST(a_grpc_finish_reason_is_never_copied_from_the_message)
{
	service = SGLANG;
	h2_start(false, 0);
	ask(1, 1, "id", false);
	finish(2, 1, 0, "secret", 1);
	h2_finish(100);
	assert_text(0, F_FINISH_REASON, "other");
}

TEST(damaged_grpc_calls_give_records_that_add_up)
{
	damage_period = 40;
	for (int i = 0; i < 600; i++) {
		service = i % SERVICES;
		h2_start(i / SERVICES % 2, 0);
		play_stream();
		h2_finish(100);
		assert_in_range(rig.count, 0, 1);
	}
}

TEST(vllms_grpc_module_is_a_server)
{
	const struct engine *vllm = engine_named("vllm");
	char *argv[] = { "python3", "-m", "vllm.entrypoints.grpc_server", "--model", "m", NULL };

	assert_int_equal(vllm->kind(argv), PROCESS_LAUNCHER);
}
