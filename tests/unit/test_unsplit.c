/* Each engine's events are checked against its replies, and an unsplit record says why. */
#include "engine/engine.h"
#include "tests/unit/rig_events.h"

static void start_engine(const char *name)
{
	rig_start();
	skew_ns = 0;
	rig_event(0, (struct event){ EVENT_SERVER,
				     .server = { name, "9.9.9", .scheduling = SCHEDULING_SYNC } });
	rig_event(0, (struct event){ EVENT_CHANNEL, .channel = { name } });
}

/* The engine shows one token. The reply says that it reached its limit with this many. */
static void serve(double from_ms, const char *id, int output_tokens)
{
	char usage[256];

	request(from_ms, "");
	submit(from_ms + 1, id);
	step(from_ms + 20, 1, 0);
	mark(from_ms + 20, id, MARK_SCHEDULED, from_ms + 5);
	rig_event(from_ms + 20,
		  (struct event){ EVENT_OUTPUT,
				  .output = { id, "length", 0, AT(from_ms + 20), 1, 0 } });
	write_choice(from_ms + 21, id, 0, "a");
	snprintf(usage, sizeof(usage),
		 "data: {\"choices\":[{\"index\":0,\"finish_reason\":\"length\"}],"
		 "\"usage\":{\"prompt_tokens\":10,\"completion_tokens\":%d}}\n\n",
		 output_tokens);
	rig_chunk(from_ms + 21, usage);
	rig_chunk(from_ms + 21, "");
}

TEST(a_channel_that_disagrees_with_a_reply_gives_null_and_names_the_release)
{
	for (const struct engine *const *engine = engines; *engine; engine++) {
		char release[64];

		if (!(*engine)->decode)
			continue;
		start_engine((*engine)->name);
		serve(0, "1", 1);
		serve(100, "2", 5);
		rig_finish(400);
		assert_ms(0, F_PREFILL, 15);
		assert_unknown(0, F_UNSPLIT_REASON);
		assert_unknown(1, F_PREFILL);
		assert_number(1, F_OUTPUT_TOKENS, 5);
		assert_text(1, F_UNSPLIT_REASON, "misread");
		assert_int_equal(rig.warnings, UINT64_C(1) << WARNING_CHANNEL_MISREAD);
		snprintf(release, sizeof(release), "%s 9.9.9", (*engine)->title);
		assert_non_null(strstr(rig.warning_texts, release));
	}
}

TEST(stray_disagreements_among_replies_with_no_usage_cost_only_their_own_splits)
{
	start_engine("vllm");
	for (int i = 0; i < 8; i++) {
		char id[] = { (char)('a' + i), 0 };
		double ms = 100 * i;

		request(ms, "");
		submit(ms + 1, id);
		first_output(ms + 20, id, ms + 5);
		write_choice(ms + 21, id, 0, "a");
		/* The engine has not reported that this job ended. */
		if (i % 2 == 0)
			rig_chunk(ms + 21,
				  "data: {\"choices\":[{\"finish_reason\":\"length\"}]}\n\n");
		rig_chunk(ms + 21, "");
	}
	rig_finish(1000);
	for (size_t i = 0; i < 8; i++)
		assert_text(i, F_UNSPLIT_REASON, i % 2 ? "(null)" : "misread");
}

TEST(a_proxy_beside_the_engine_is_not_taken_for_an_unread_channel)
{
	start_engine("vllm");
	serve(0, "1", 1);
	rig_event(0, (struct event){ EVENT_REQUEST, .exchange = 99, .pid = RIG_PID + 1,
				     .request = { .arrived_ns = AT(0), AT(0) } });
	rig_event(0, (struct event){ EVENT_READ, .exchange = 99, .read = { AT(0), 0, 100, 1 } });
	rig_event(22, (struct event){ EVENT_REPLY, .exchange = 99, .reply = { 200, 1, AT(22) } });
	rig_event(22,
		  (struct event){ EVENT_CHUNK, .exchange = 99, .chunk = { 0, CONTENT_ANSWER } });
	rig_event(23, (struct event){ EVENT_END, .exchange = 99, .end = { ENDING_COMPLETE } });
	rig_finish(400);
	assert_unknown(0, F_UNSPLIT_REASON);
	assert_unknown(1, F_JOIN);
	assert_text(1, F_UNSPLIT_REASON, "proxied");
	assert_int_equal(rig.warnings, 0);
}

TEST(a_beam_search_is_joined_and_says_why_it_is_not_split)
{
	static const char *const ids[] = {
		"chatcmpl-mine-0123456789abcdef0123456789abcdef-beam-0",
		"chatcmpl-mine-fedcba9876543210fedcba9876543210-beam-0",
		"chatcmpl-mine-fedcba9876543210fedcba9876543210-beam-1",
	};

	start(SCHEDULING_SYNC);
	request(0, "");
	for (int i = 0; i < 3; i++) {
		submit(20 * i + 1, ids[i]);
		first_output(20 * i + 20, ids[i], 20 * i + 2);
	}
	answer(61, "chatcmpl-mine");
	rig_finish(400);
	assert_text(0, F_JOIN, "exact");
	assert_unknown(0, F_PREFILL);
	assert_text(0, F_UNSPLIT_REASON, "several_choices");
}

TEST(a_job_of_an_api_that_gets_no_record_gives_a_warning_and_is_joined_to_no_request)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "transcribe-1");
	leave(50);
	rig_play(3000);
	rig_finish(3000);
	assert_unknown(0, F_ENGINE_REQUEST_ID);
	assert_int_equal(rig.warnings, UINT64_C(1) << WARNING_UNMATCHED);
}

TEST(an_invocation_gets_a_record_only_if_it_generates)
{
	static const char *const bodies[] = { "{\"messages\":[]}", "{\"prompt\":\"a\"}",
					      "{\"input\":\"a\"}",
					      "{\"messages\":[],\"encoding_format\":\"float\"}" };

	for (size_t i = 0; i < ARRAY_SIZE(bodies); i++) {
		start(SCHEDULING_SYNC);
		rig_connect(0);
		rig_post(0, "/invocations", "", bodies[i]);
		rig_write(1, STREAM_HEAD);
		answer(2, "a");
		rig_finish(400);
		assert_int_equal(rig.count, i < 2);
	}
}
