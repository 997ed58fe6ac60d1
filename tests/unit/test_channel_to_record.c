/*
 * From the bytes of an engine channel to a record. A new engine's test can start as a copy of this
 * file, with its own messages in place of these short ones in vLLM's layout.
 */
#include <endian.h>

#include "tests/unit/rig_events.h"

#define APPEND(to, literal) buffer_append(to, literal, sizeof(literal) - 1)
#define NIL "\xc0"
/* clang-format off */
#define JOB_ID "\xaa" "chatcmpl-a"
/* clang-format on */
#define ADD_TAG 0

static void append_stamp(struct buffer *to, double ms)
{
	union {
		double seconds;
		uint64_t bits;
	} stamp = { .seconds = (double)AT(ms) / NS_PER_S };

	APPEND(to, "\xcb");
	buffer_append(to, &(uint64_t){ htobe64(stamp.bits) }, sizeof(stamp));
}

/* The job has a prompt of three tokens. */
static void write_job(double ms)
{
	/* clang-format off */
	static const char body[] = "\x96" JOB_ID "\x93\x01\x02\x03" NIL NIL NIL "\x81\xaa" "max_tokens\x01";
	/* clang-format on */

	rig_channel_message(ms, true, ADD_TAG, body, sizeof(body) - 1);
}

/* A step gives the job one token. */
static void read_step(double ms, double scheduled_ms, bool has_finish_reason)
{
	struct buffer body = {};

	/* clang-format off */
	APPEND(&body, "\x98\x00\x91\x9b" JOB_ID "\x91\x05" NIL NIL NIL);
	buffer_append(&body, has_finish_reason ? "\x01" : NIL, 1); /* 1 means "length" */
	APPEND(&body, NIL "\x91\x82\xa4" "type\x02\xa9" "timestamp"); /* 2 means scheduled */
	append_stamp(&body, scheduled_ms);
	APPEND(&body, NIL NIL "\x02"); /* cached tokens */
	APPEND(&body, "\x82\xb0" "num_running_reqs\x00\xb0" "num_waiting_reqs\x00");
	append_stamp(&body, ms);
	APPEND(&body, NIL NIL NIL NIL);
	/* clang-format on */
	rig_channel_message(ms, false, NO_TAG, body.data, body.size);
	buffer_free(&body);
}

static void serve_one_token(bool has_finish_reason)
{
	rig_start();
	request(0, "");
	write_job(2);
	read_step(50, 10, has_finish_reason);
	rig_chunk(53, "data: {\"id\":\"chatcmpl-a\",\"choices\":[{\"delta\":{\"content\":\"a\"},"
		      "\"finish_reason\":\"length\"}]}\n\n");
	rig_chunk(53, "");
	rig_finish(200);
	assert_int_equal(rig.count, 1);
}

TEST(an_engine_channels_bytes_give_a_split_record)
{
	serve_one_token(true);
	assert_text(0, F_ENGINE, "vllm");
	assert_text(0, F_JOIN, "exact");
	assert_unknown(0, F_UNSPLIT_REASON);
	assert_number(0, F_PROMPT_TOKENS, 3);
	assert_number(0, F_CACHED_TOKENS, 2);
	assert_ms(0, F_PREPROCESS, 2);
	assert_ms(0, F_ENGINE_WAIT, 8);
	assert_ms(0, F_PREFILL, 40);
	assert_ms(0, F_POSTPROCESS, 3);
}

TEST(an_engine_channel_with_no_finish_reason_at_the_token_limit_is_misread)
{
	serve_one_token(false);
	assert_text(0, F_UNSPLIT_REASON, "misread");
	assert_unknown(0, F_PREFILL);
}
