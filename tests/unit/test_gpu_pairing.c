/* How passes are paired with the engine's steps. */
#include "tests/unit/rig_gpu.h"

TEST(a_step_waits_for_the_first_token_of_a_long_prompt_in_it)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "short", 10);
	step(111, 1, 1);
	mark(111, "short", MARK_SCHEDULED, 10);
	last_output(111, "short");
	answer(112, "short");
	submit_prompt(10, "long", 180);
	gpu_pass(10, 10, 110);
	gpu_pass(111, 111, 6000);
	step(6001, 1, 0);
	mark(6001, "long", MARK_SCHEDULED, 10);
	last_output(6001, "long");
	answer(6002, "long");
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_ms(1, F_GPU_PREFILL, 90.25 + 5889);
}

/* The engine's own thread launches, so pass N+1 is over before step N is reported. */
static void launch_bound_steps(double agent_ms)
{
	start(SCHEDULING_ASYNC);
	start_agent(20, agent_ms);
	submit_prompt(10, "a", 10);
	if (!agent_ms)
		gpu_pass(10, 10, 19);
	for (int i = 1; i <= 9; i++) {
		double ms = 10 + 10 * i;

		if (ms > agent_ms && i < 9)
			gpu_pass(ms + 0.1, ms + 0.1, ms + 0.1 + i);
		step(ms + 10, 1, i < 9);
		if (i == 1)
			mark(ms + 10, "a", MARK_SCHEDULED, 10);
		(i < 9 ? output : last_output)(ms + 10, "a");
	}
	answer(111, "a");
	finish_with_gpu();
}

TEST(passes_pair_in_order_when_an_async_engine_reports_late)
{
	launch_bound_steps(0);
	assert_ms(0, F_PREFILL, 9);
	assert_ms(0, F_FIRST_SAMPLE, 11);
	assert_ms(0, F_GPU_DECODE, 36 + 8 * 0.5);
	assert_int_equal(rig.steps_attributed, 9);
}

TEST(where_the_order_cannot_be_told_nothing_is_paired)
{
	launch_bound_steps(25);
	assert_no_gpu_time(0);
	assert_int_equal(rig.steps_attributed, 1); /* the last, which has one candidate */
}

TEST(an_async_start_is_the_end_of_the_step_before_on_the_device)
{
	start_with_gpu(SCHEDULING_ASYNC);
	submit_prompt(10, "a", 10);
	gpu_pass(10, 10, 30);
	step(45, 1, 1); /* reported 14.5 ms late */
	mark(45, "a", MARK_SCHEDULED, 10);
	last_output(45, "a");
	answer(46, "a");
	submit_prompt(12, "b", 10);
	gpu_pass(12, 30.5, 50);
	step(51, 1, 0);
	mark(51, "b", MARK_SCHEDULED, 12);
	last_output(51, "b");
	answer(52, "b");
	finish_with_gpu();
	assert_ms(1, F_ENGINE_WAIT, 18.5);
	assert_ms(1, F_PREFILL, 19.5);
	assert_ms(1, F_PREFILL_OWN, 19.5);
}

TEST(a_step_run_for_a_job_that_had_stopped_is_not_the_next_jobs)
{
	start_with_gpu(SCHEDULING_ASYNC);
	lone_request(10, "a", 21);
	gpu_pass(10, 10, 20);
	gpu_pass(11, 20.5, 25);
	step(26, 0, 0);
	lone_request(40, "b", 71);
	gpu_pass(40, 40, 70);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 0);
	assert_ms(1, F_GPU_PREFILL, 30);
}

TEST(the_clean_up_step_after_a_stopped_job_is_not_a_first_chunk)
{
	/* The second time, the engine's own thread launches, and so reports the clean-up late. */
	for (int clean_up_ms = 27; clean_up_ms < 60; clean_up_ms += 30) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 21);
		gpu_pass(10, 10, 20);
		gpu_pass(11, 20.5, 25);
		step(26, 0, 0);
		submit_prompt(24, "b", 10);
		gpu_pass(26.5, 26.5, 56);
		step(clean_up_ms, 0, 1);
		gpu_pass(57.5, 57.5, 60);
		first_output(61, "b", 26.1);
		step(62, 1, 0);
		last_output(62, "b");
		answer(63, "b");
		finish_with_gpu();
		assert_ms(1, F_GPU_PREFILL, 29.5);
		assert_ms(1, F_PREFILL, 29.9);
		assert_ms(1, F_GPU_DECODE, 3);
	}
}

TEST(a_clean_up_step_that_comes_late_is_known_by_its_lack_of_work)
{
	/* The second time, that step's work may only have been lost. */
	for (int is_lost = 0; is_lost < 2; is_lost++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 21);
		gpu_pass(10, 10, 20);
		gpu_pass(11, 20.5, 25);
		step(26, 0, 0);
		submit_prompt(24, "b", 10);
		agent.no_record = true;
		if (is_lost)
			gpu_pass(31.2, 31.2, 31.4);
		agent.no_record = false;
		step(32, 0, 1);
		gpu_pass(32.5, 32.5, 60);
		first_output(61, "b", 31);
		step(62, 1, 0);
		last_output(62, "b");
		answer(63, "b");
		finish_with_gpu();
		if (is_lost)
			assert_unknown(1, F_GPU_PREFILL);
		else
			assert_ms(1, F_GPU_PREFILL, 27.5);
	}
}

TEST(a_start_is_never_after_the_steps_own_work)
{
	/* The step before it is reported only once this one has been launched. */
	for (int was_seen = 0; was_seen < 2; was_seen++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 21);
		if (was_seen) {
			gpu_pass(10, 10, 20);
			gpu_pass(11, 20.5, 23);
		}
		submit_prompt(15, "b", 10);
		gpu_pass(21.2, 24, 36);
		step(was_seen ? 37 : 35, 0, 1);
		step(38, 1, 0);
		mark(38, "b", MARK_SCHEDULED, 21.1);
		last_output(38, "b");
		answer(39, "b");
		finish_with_gpu();
		assert_ms(1, F_PREFILL, was_seen ? 12.5 : 12);
		assert_int_equal(rig.records[1].estimated[F_PREFILL], !was_seen);
		assert_int_equal(rig.records[1].estimated[F_ENGINE_WAIT], !was_seen);
	}
}

TEST(a_draft_model_is_no_step_and_no_part_of_the_next)
{
	for (int is_counted = 0; is_counted < 2; is_counted++) {
		start_with_gpu(SCHEDULING_ASYNC);
		submit_prompt(10, "a", 10);
		for (int layer = 0; layer < 10; layer++)
			gpu_run(10, PLAIN, 10, 10);
		is_counted ? gpu_counted_pass(10, 10, 20, 1) : gpu_pass(10, 10, 20);
		gpu_pass(13, 20.5, 23);
		step(21, 1, 1);
		mark(21, "a", MARK_SCHEDULED, 10);
		last_output(21, "a");
		answer(22, "a");
		submit_prompt(10.2, "b", 10);
		for (int layer = 0; layer < 10; layer++)
			gpu_run(14, PLAIN, 23.5, 23.5);
		is_counted ? gpu_counted_pass(14, 23.5, 123, 1) : gpu_pass(14, 23.5, 123);
		step(124, 1, 0);
		mark(124, "b", MARK_SCHEDULED, 10.5);
		last_output(124, "b");
		answer(125, "b");
		finish_with_gpu();
		assert_ms(1, F_FIRST_SAMPLE, 1);
		assert_ms(1, F_GPU_PREFILL, 99.5);
		assert_ms(0, F_GPU_DECODE, 3);
		/* Only the batch kernel shows that "a" was not in the step as well. */
		assert_int_equal(rig.records[1].estimated[F_GPU_PREFILL], !is_counted);
	}
}

TEST(steps_whose_sampling_waits_for_a_grammar_pair_from_the_middle)
{
	start(SCHEDULING_ASYNC);
	start_agent(20, 25);
	for (int ms = 10; ms < 300; ms += 10) {
		agent.amount = 2;
		if (ms > 35)
			gpu_run(ms - 9, BATCH, ms, ms + 8);
		if (ms > 25)
			gpu_pass(ms + 0.3, ms + 8, ms + 9);
		step(ms + 9.8, 1, 1);
		output(ms + 9.8, "from before the trace");
	}
	finish_with_gpu();
	assert_int_equal(rig.steps_attributed, 25);
}

TEST(a_record_waits_for_the_step_that_follows_a_stop_string)
{
	for (int from_ms = 10; from_ms < 110; from_ms += 10) {
		start_with_gpu(SCHEDULING_SYNC);
		submit_prompt(from_ms, "a", 10);
		gpu_pass(from_ms, from_ms, from_ms + 24);
		first_output(from_ms + 25, "a", from_ms);
		answer(from_ms + 26, "a");
		abort_job(from_ms + 26, "a");
		gpu_pass(from_ms + 25.1, from_ms + 26, from_ms + 76);
		step(from_ms + 77, 1, 1);
		output(from_ms + 77, "a");
		finish_with_gpu();
		assert_true(known(rig.records[0].number[F_GPU_DECODE]));
	}
}
