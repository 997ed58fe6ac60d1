/* GPU time on an engine that reports neither every step nor every job in a step. */
#include "tests/unit/rig_gpu.h"

/* The device is idle until 200 ms, which shows that no job from before the trace is running. */
static void start_sglang(int64_t scheduling)
{
	rig_start();
	skew_ns = 0;
	rig_event(0,
		  (struct event){ EVENT_SERVER, .server = { "sglang", .scheduling = scheduling } });
	rig_event(0, (struct event){ EVENT_CHANNEL, .channel = { "sglang" } });
	start_agent(20, 0);
}

/* A reply that is not streamed is first reported at its end, with the stamps of its prefill. */
static void report_at_end(double ms, const char *id, double scheduled_ms, double sampled_ms,
			  int tokens)
{
	step(ms, 1, 0);
	mark(ms, id, MARK_SCHEDULED, scheduled_ms);
	rig_event(ms,
		  (struct event){ EVENT_OUTPUT, .output = { id, NULL, 0, AT(sampled_ms), 1, 0 } });
	rig_event(ms, (struct event){ EVENT_OUTPUT,
				      .output = { id, "length", 0, AT(ms), tokens - 1, 0 } });
	answer(ms + 1, id);
}

/* Passes of 10 ms in all, one every 11 ms. */
static void run_decodes(double from_ms, int count)
{
	for (int i = 0; i < count; i++)
		gpu_pass(from_ms + 11 * i, from_ms + 11 * i, from_ms + 11 * i + 9.5);
}

/* "a" has its prompt in two chunks, of 30 and 20 ms, and its first token at 252. */
static void run_prompt(void)
{
	submit_prompt(199, "a", 100);
	gpu_pass(200, 200, 230);
	gpu_pass(231, 231, 251);
}

static void assert_estimates(size_t index, bool prefill, bool decode)
{
	assert_int_equal(rig.records[index].estimated[F_GPU_PREFILL], prefill);
	assert_int_equal(rig.records[index].estimated[F_GPU_DECODE], decode);
}

TEST(hidden_steps_of_a_lone_request_are_all_its_own)
{
	for (int ranks = 1; ranks <= 2; ranks++) {
		start_sglang(SCHEDULING_SYNC);
		run_prompt();
		run_decodes(253, 3);
		report_at_end(286, "a", 199.5, 252, 4);
		if (ranks == 2) {
			start_agent(21, 0);
			gpu_pass(20, 20, 21); /* a warm-up that the other rank did not have */
			gpu_pass(200, 200, 230);
			gpu_pass(231, 231, 251);
			run_decodes(253, 3);
		}
		rig_play(1000);
		assert_int_equal(rig.count, 1);
		finish_with_gpu();
		assert_ms(0, F_GPU_PREFILL, ranks * 50.5);
		assert_ms(0, F_GPU_SAMPLE, ranks * 0.5);
		assert_ms(0, F_GPU_DECODE, ranks * 30);
		assert_ms(0, F_PREFILL, 51);
		assert_ms(0, F_PREFILL_OWN, 50.5);
		assert_ms(0, F_PREFILL_IDLE, 0.5);
		assert_estimates(0, false, false);
		assert_int_equal(rig.steps_attributed, 5);
	}
}

TEST(hidden_steps_wait_for_a_job_that_is_reported_long_after_them)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 1);
	gpu_pass(264, 264, 274); /* the prompt of "b", which is as short as a decode */
	run_decodes(275, 200);
	report_at_end(297, "a", 199.5, 252, 4);
	submit_prompt(260, "b", 10);
	report_at_end(2475, "b", 263.5, 274.8, 201);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 10 + 2 * 5);
	assert_estimates(0, false, true);
	assert_ms(1, F_GPU_PREFILL, 10);
	assert_ms(1, F_GPU_DECODE, 2 * 5 + 198 * 10);
	assert_estimates(1, true, true);
}

TEST(hidden_steps_that_mix_a_prompt_with_decoding_make_both_estimates)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 1);
	gpu_pass(264, 264, 284); /* gives a token to both */
	run_decodes(286, 1);
	report_at_end(297, "a", 199.5, 252, 4);
	submit_prompt(260, "b", 10);
	report_at_end(285, "b", 263.5, 284.8, 1);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 20);
	assert_estimates(0, true, false);
	assert_ms(1, F_GPU_DECODE, 20);
	assert_estimates(1, false, true);
}

TEST(hidden_steps_wait_only_so_long_for_a_job_that_is_not_reported)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 3);
	report_at_end(286, "a", 199.5, 252, 4);
	submit_prompt(240, "b", 10);
	rig_play(30000);
	assert_int_equal(rig.count, 0);
	rig_play(31000);
	assert_int_equal(rig.count, 1);
	assert_ms(0, F_GPU_DECODE, 30);
	assert_estimates(0, false, true);
	rig_finish(31000);
}

TEST(hidden_steps_after_a_jobs_last_token_are_not_its_own)
{
	start_sglang(SCHEDULING_ASYNC);
	submit_prompt(199, "a", 100);
	gpu_pass(200, 200, 230);
	for (int i = 0; i < 3; i++)
		gpu_pass(220 + 11 * i, 231 + 11 * i, 240.5 + 11 * i);
	report_at_end(270, "a", 199.5, 231, 3);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 20);
	assert_estimates(0, false, false);
}

TEST(hidden_steps_before_a_late_first_token_may_hold_a_decode)
{
	/* The engine is short of CPU, and stamps the token only as the first decode ends. */
	start_sglang(SCHEDULING_ASYNC);
	submit_prompt(199, "a", 100);
	gpu_pass(200, 200, 230);
	gpu_pass(220, 231, 240.5);
	run_decodes(243, 1);
	report_at_end(254, "a", 199.5, 242, 3);
	finish_with_gpu();
	assert_estimates(0, true, true);
}

TEST(hidden_steps_that_give_several_tokens_are_counted_by_time)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 3);
	report_at_end(275, "a", 199.5, 252, 7);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 20);
	assert_estimates(0, false, true);
}

TEST(hidden_steps_of_an_aborted_prompt_go_to_no_request)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 1);
	gpu_pass(264, 264, 464);
	run_decodes(465, 2);
	report_at_end(487, "a", 199.5, 252, 4);
	submit_prompt(260, "b", 9000);
	abort_job(400, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 30);
	assert_estimates(0, false, true);
}

TEST(hidden_steps_may_hold_jobs_from_before_the_trace)
{
	for (int streams = 0; streams < 2; streams++) {
		start_sglang(SCHEDULING_SYNC);
		run_decodes(12, 17);
		run_prompt();
		run_decodes(253, 3);
		for (int ms = 262; streams && ms <= 264; ms += 2)
			step(ms, 4, 4);
		report_at_end(264.5, "a", 199.5, 252, 2);
		finish_with_gpu();
		assert_estimates(0, true, true);
		assert_ms(0, F_GPU_PREFILL, 50.5);
		assert_ms(0, F_GPU_DECODE, streams ? 10 / 4.0 : 10);
	}
}

TEST(hidden_steps_that_a_known_prompt_has_slowed_are_still_decodes)
{
	start_sglang(SCHEDULING_SYNC);
	run_decodes(12, 17);
	run_prompt();
	run_decodes(253, 1);
	report_at_end(264, "a", 199.5, 252, 2);
	submit_prompt(260, "b", 9000);
	gpu_pass(265, 265, 365);
	gpu_pass(366, 366, 415.5);
	report_at_end(417, "b", 264.5, 365.8, 2);
	finish_with_gpu();
	assert_ms(1, F_GPU_DECODE, 50);
}

TEST(hidden_steps_that_were_not_all_traced_leave_decode_null)
{
	for (int stops = 0; stops < 2; stops++) {
		start_sglang(SCHEDULING_SYNC);
		run_prompt();
		run_decodes(253, 2);
		if (stops)
			agent_state(400, GPU_STOPPED);
		agent.no_record = true;
		run_decodes(275, !stops);
		agent.no_record = false;
		run_decodes(286, stops ? 0 : 2);
		report_at_end(600, "a", 199.5, 252, 6);
		finish_with_gpu();
		assert_ms(0, F_GPU_PREFILL, 50.5);
		assert_unknown(0, F_GPU_DECODE);
	}
}

TEST(hidden_steps_of_a_preempted_job_are_not_known)
{
	start_sglang(SCHEDULING_SYNC);
	run_prompt();
	run_decodes(253, 3);
	first_output(252, "a", 199.5);
	rig_event(286, (struct event){ EVENT_MARK, .mark = { "a", MARK_PREEMPTED, UNKNOWN } });
	step(286, 1, 0);
	last_output(286, "a");
	answer(287, "a");
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 50.5);
	assert_unknown(0, F_GPU_DECODE);
}
