/* The scheduling mode, from what the engine does and whatever its options say. */
#include "tests/unit/rig_events.h"

#define REQUESTS 6

/*
 * Short prompts join an engine that is decoding for another, one at a time. Steps take 20 ms, and
 * each request is scheduled half a millisecond after one ends.
 */
static void serve(int64_t hint, int64_t mode)
{
	int steps_to_token = mode == SCHEDULING_ASYNC ? 2 : 1;

	start(hint);
	for (int i = 0; i < REQUESTS; i++) {
		char id[] = { (char)('a' + i), 0 };
		double from_ms = 100 * i, token_ms = from_ms + 10 + 20 * steps_to_token;

		request(from_ms, "");
		submit(from_ms + 2, id);
		step(from_ms + 10, 1, 1);
		if (mode == SCHEDULING_ASYNC)
			step(from_ms + 30, 1, 2);
		first_output(token_ms, id, from_ms + 10.5);
		answer(token_ms + 1, id);
	}
	rig_play(100 * REQUESTS);
	rig_finish(100 * REQUESTS);
}

TEST(a_split_is_right_or_an_estimate_whatever_the_options_say)
{
	static const int64_t hints[] = { SCHEDULING_SYNC, SCHEDULING_ASYNC, UNKNOWN };

	for (int64_t mode = SCHEDULING_SYNC; mode <= SCHEDULING_ASYNC; mode++) {
		for (size_t hint = 0; hint < ARRAY_SIZE(hints); hint++) {
			bool is_wrong = known(hints[hint]) && hints[hint] != mode;

			serve(hints[hint], mode);
			for (size_t i = 0; i < REQUESTS; i++)
				if (!rig.records[i].estimated[F_ENGINE_WAIT])
					assert_ms(i, F_ENGINE_WAIT,
						  mode == SCHEDULING_ASYNC ? 28 : 8.5);
			assert_false(rig.records[REQUESTS - 1].estimated[F_ENGINE_WAIT]);
			assert_int_equal(rig.warnings,
					 is_wrong ? UINT64_C(1) << WARNING_SCHEDULING : 0);
		}
	}
}

TEST(a_short_prompt_that_decodes_crowd_out_of_a_step_is_no_sign_of_async)
{
	start(SCHEDULING_SYNC);
	for (int i = 0; i < REQUESTS; i++) {
		char id[] = { (char)('a' + i), 0 };
		double from_ms = 100 * i;

		request(from_ms, "");
		submit(from_ms + 2, id);
		step(from_ms + 10, 60, 60);
		step(from_ms + 30, 60, 61);
		first_output(from_ms + 50, id, from_ms + 10.5);
		answer(from_ms + 51, id);
	}
	rig_finish(100 * REQUESTS);
	assert_ms(REQUESTS - 1, F_PREFILL, 39.5);
	assert_int_equal(rig.warnings, 0);
}

TEST(a_long_prompt_on_an_engine_that_has_just_gone_idle_needs_no_mode)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	step(10, 1, 1);
	step(20, 1, 0);
	rig_event(22, (struct event){ EVENT_SUBMIT, .submit = { "a", NULL, 1000 } });
	step(80, 0, 1);
	first_output(140, "a", 23);
	answer(141, "a");
	rig_finish(200);
	assert_ms(0, F_ENGINE_WAIT, 1);
	assert_false(rig.records[0].estimated[F_ENGINE_WAIT]);
}

TEST(the_options_alone_leave_a_split_an_estimate)
{
	for (int is_old_capture = 0; is_old_capture < 2; is_old_capture++) {
		start(SCHEDULING_ASYNC);
		if (is_old_capture)
			rig_event(0, (struct event){ EVENT_SERVER,
						     .server = { "vllm",
								 .scheduling = SCHEDULING_ASYNC,
								 .scheduling_is_hint = UNKNOWN } });
		request(0, "");
		/* A sync engine could have cut this prompt in two. */
		rig_event(2, (struct event){ EVENT_SUBMIT, .submit = { "a", NULL, 1000 } });
		step(10, 1, 1);
		step(30, 1, 2);
		first_output(50, "a", 10.5);
		answer(51, "a");
		rig_finish(100);
		assert_ms(0, F_ENGINE_WAIT, 28);
		assert_int_equal(rig.records[0].estimated[F_ENGINE_WAIT], !is_old_capture);
	}
}
