/* GPU time with no agent, from the engine's own timed iterations. */
#include "tests/unit/rig_gpu.h"

/* The record of an earlier step, carried by the message of the step that ends at `ms`. */
static void record(double ms, int prompts, int prompt_tokens, int decodes, double gpu_ms)
{
	rig_event(ms,
		  (struct event){ EVENT_ITERATION, .iteration = { 0, AT(ms), prompt_tokens, decodes,
								  MS(gpu_ms), prompts, decodes } });
}

/* A record of a step from before the trace comes first, as it does on a server that has run. */
static void start_timed(int64_t scheduling, int64_t gpus)
{
	start(scheduling);
	rig_event(0, (struct event){ EVENT_SERVER, .server = { "vllm", .scheduling = scheduling,
							       .parallel = { gpus, 1, 1 } } });
	record(1, 0, 0, 1, 77);
}

/* "a" has a prefill of 20 ms, and decode steps of 4, 5 and 6 ms. The last is never reported. */
static void run_alone(double ms)
{
	submit_prompt(ms, "a", 10);
	first_output(ms + 21, "a", ms);
	for (int i = 1; i <= 3; i++) {
		step(ms + 21 + 10 * i, 1, i < 3);
		record(ms + 21 + 10 * i, i == 1, i == 1 ? 10 : 0, i > 1, i == 1 ? 20 : 2 + i);
		(i < 3 ? output : last_output)(ms + 21 + 10 * i, "a");
	}
	answer(ms + 52, "a");
}

TEST(iterations_give_gpu_time_on_every_gpu_as_an_estimate)
{
	start_timed(SCHEDULING_SYNC, 2);
	run_alone(10);
	rig_play(400);
	assert_int_equal(rig.count, 1);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 2 * 20);
	assert_ms(0, F_GPU_DECODE, 2 * (4 + 5 + 5));
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
	assert_text(0, F_GPU_SOURCE, "engine");
	assert_unknown(0, F_GPU_SAMPLE);
	assert_unknown(0, F_FIRST_SAMPLE);
	assert_unknown(0, F_PREFILL_OWN);
}

TEST(iterations_are_not_used_if_the_count_of_gpus_is_unknown)
{
	start_timed(SCHEDULING_SYNC, UNKNOWN);
	run_alone(10);
	finish_with_gpu();
	assert_no_gpu_time(0);
	assert_unknown(0, F_GPU_SOURCE);
}

TEST(iterations_give_way_to_the_agent_while_it_traces)
{
	start_timed(SCHEDULING_SYNC, 1);
	start_agent(20, 0);
	run_alone(10);
	gpu_pass(10, 10, 25);
	for (int ms = 31; ms <= 51; ms += 10)
		gpu_pass(ms, ms, ms + 2);
	agent_state(500, GPU_STOPPED);
	record(900, 0, 0, 1, 6);
	run_alone(1000);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 15);
	assert_false(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_text(0, F_GPU_SOURCE, "agent");
	assert_ms(1, F_GPU_PREFILL, 20);
	assert_text(1, F_GPU_SOURCE, "engine");
}

TEST(iterations_that_come_two_steps_late_are_shared_by_their_own_token_counts)
{
	start_timed(SCHEDULING_ASYNC, 1);
	submit_prompt(10, "a", 10);
	first_output(21, "a", 10);
	step(121, 1, 2); /* "b" has 99 of its tokens here, and 9 in the next step */
	output(121, "a");
	step(141, 2, 1);
	record(141, 1, 10, 0, 10);
	last_output(141, "a");
	answer(142, "a");
	submit_prompt(12, "b", 108);
	mark(141, "b", MARK_SCHEDULED, 12);
	output(141, "b");
	for (int i = 1; i <= 3; i++) {
		step(141 + 10 * i, 1, i < 3);
		record(141 + 10 * i, i < 3,
		       i == 1 ? 99 :
		       i == 2 ? 9 :
				0,
		       1,
		       i == 1 ? 100 :
		       i == 2 ? 20 :
				8);
		(i < 3 ? output : last_output)(141 + 10 * i, "b");
	}
	answer(172, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_ms(0, F_GPU_DECODE, 1 + 2);
	assert_ms(1, F_GPU_PREFILL, 99 + 18);
	assert_ms(1, F_GPU_DECODE, 3 * 8);
}

TEST(iterations_show_how_prompts_were_chunked)
{
	start_timed(SCHEDULING_SYNC, 1);
	submit_prompt(10, "a", 110); /* 100 in the first step, and 10 in the second */
	step(111, 0, 1);
	step(212, 1, 1);
	record(212, 1, 100, 0, 100);
	mark(212, "a", MARK_SCHEDULED, 10);
	last_output(212, "a");
	answer(213, "a");
	submit_prompt(12, "b", 95); /* 90 in the second, and 5 in the third */
	first_output(230, "b", 111.1);
	record(230, 2, 100, 0, 100);
	step(240, 1, 0);
	record(240, 1, 5, 0, 5);
	last_output(240, "b");
	answer(241, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 110);
	assert_ms(1, F_GPU_PREFILL, 95);
}

TEST(iterations_that_an_idle_engine_kept_are_not_the_next_requests)
{
	start_timed(SCHEDULING_SYNC, 1);
	lone_request(10, "first", 90);
	record(1021, 1, 10, 0, 79);
	run_alone(1000);
	finish_with_gpu();
	assert_no_gpu_time(0);
	assert_ms(1, F_GPU_PREFILL, 20);
}

TEST(iterations_of_a_prompt_from_before_the_trace_are_told_by_their_tokens)
{
	for (int tokens = 9; tokens < 40; tokens += 30) {
		start_timed(SCHEDULING_SYNC, 1);
		record(31, 1, tokens, 0, 79);
		run_alone(10);
		finish_with_gpu();
		assert_ms(0, F_GPU_PREFILL, 20);
	}
}

TEST(iterations_leave_a_prompt_null_if_its_record_is_missing)
{
	start_timed(SCHEDULING_SYNC, 1);
	submit_prompt(10, "a", 10);
	first_output(20, "a", 10);
	for (int i = 1; i <= 20; i++) {
		step(20 + 10 * i, 1, i < 20);
		if (i > 1)
			record(20 + 10 * i, 0, 0, 1, 5);
		(i < 20 ? output : last_output)(20 + 10 * i, "a");
	}
	answer(221, "a");
	finish_with_gpu();
	assert_unknown(0, F_GPU_PREFILL);
	assert_ms(0, F_GPU_DECODE, 20 * 5);
}

TEST(iterations_tell_a_clean_up_step_from_a_first_chunk)
{
	start_timed(SCHEDULING_ASYNC, 1);
	lone_request(10, "a", 21);
	step(26, 0, 0); /* it ran "a" once more */
	submit_prompt(24, "b", 10);
	step(27, 0, 1);
	first_output(61, "b", 26.1);
	record(61, 1, 10, 0, 10);
	record(61, 0, 0, 1, 4);
	step(71, 1, 0);
	record(71, 1, 10, 0, 33);
	last_output(71, "b");
	answer(72, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_ms(1, F_GPU_PREFILL, 33);
}
