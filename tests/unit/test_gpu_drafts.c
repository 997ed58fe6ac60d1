/* GPU time under speculative decoding, in each order in which engines run their draft model. */
#include "tests/unit/rig_gpu.h"

enum runner { WITH_BATCH_KERNEL, WITH_DRAFT_COPY, WITH_NEITHER };

/* A forward pass of 9.5 ms, sampling, and then 2 ms of drafting. */
static void run_step(enum runner runner, double launch_ms, double from_ms)
{
	agent.amount = 2;
	gpu_run(launch_ms, runner == WITH_BATCH_KERNEL ? BATCH : PLAIN, from_ms, from_ms + 0.5);
	for (int layer = 0; layer < 12; layer++)
		gpu_run(launch_ms, PLAIN, from_ms, from_ms);
	gpu_pass(launch_ms, from_ms + 0.5, from_ms + 9.5);
	gpu_run(launch_ms + 1, PRODUCT, from_ms + 10, from_ms + 11.5);
	if (runner == WITH_DRAFT_COPY)
		gpu_sample(launch_ms + 1, from_ms + 11.5);
	else
		gpu_run(launch_ms + 1, SAMPLER, from_ms + 11.5, from_ms + 12);
}

static void run_three_steps(int64_t scheduling, enum runner runner)
{
	start_with_gpu(scheduling);
	submit_prompt(10, "a", 10);
	for (int i = 0; i < 3; i++) {
		double from_ms = 10 + 13 * i;

		run_step(runner, scheduling == SCHEDULING_SYNC || !i ? from_ms : from_ms - 2,
			 from_ms);
		step(from_ms + (scheduling == SCHEDULING_SYNC ? 10.2 : 12.5), 1, i < 2);
		if (!i)
			mark(from_ms + 10.2, "a", MARK_SCHEDULED, 10);
		(i < 2 ? output :
			 last_output)(from_ms + (scheduling == SCHEDULING_SYNC ? 10.2 : 12.5), "a");
	}
	answer(50, "a");
	finish_with_gpu();
}

TEST(drafts_count_as_the_decode_of_the_batch_that_they_follow)
{
	for (int64_t scheduling = SCHEDULING_SYNC; scheduling <= SCHEDULING_ASYNC; scheduling++) {
		for (enum runner runner = 0; runner <= WITH_NEITHER; runner++) {
			if (scheduling == SCHEDULING_ASYNC && runner == WITH_NEITHER)
				continue;
			run_three_steps(scheduling, runner);
			assert_ms(0, F_GPU_PREFILL, 9.5);
			assert_ms(0, F_GPU_SAMPLE, 0.5);
			assert_ms(0, F_GPU_DECODE, 2 * 10 + 3 * 2);
			assert_false(rig.records[0].estimated[F_GPU_PREFILL]);
			assert_false(rig.records[0].estimated[F_GPU_DECODE]);
			assert_int_equal(rig.devices[0].phase_ns[PHASE_DECODE], MS(26));
		}
	}
}

TEST(drafts_that_cannot_be_told_from_the_next_step_make_it_an_estimate)
{
	run_three_steps(SCHEDULING_ASYNC, WITH_NEITHER);
	assert_ms(0, F_GPU_PREFILL, 9.5);
	/* The second drafts were launched before the third step could have been. */
	assert_ms(0, F_GPU_DECODE, 2 * 10 + 2);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(drafts_before_the_copy_to_the_host_make_the_end_of_prefill_an_estimate)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_run(10, PRODUCT, 10, 20);
	gpu_run(10, SAMPLER, 20, 21);
	gpu_pass(10, 21, 23);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 13);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_true(rig.records[0].estimated[F_PREFILL]);
	assert_true(rig.records[0].estimated[F_FIRST_SAMPLE]);
}

TEST(drafts_that_a_step_checks_count_among_its_tokens)
{
	struct event counts = { EVENT_STEP_COUNTS, .step_counts = { 0, AT(45) } };

	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	gpu_pass(10, 10, 20);
	first_output(21, "a", 10);
	gpu_pass(22, 22, 42);
	step(45, 2, 0);
	counts.step_counts.counts[STEP_DRAFTED] = 3;
	rig_event(45, counts);
	last_output(45, "a");
	answer(46, "a");
	submit_prompt(15, "b", 6);
	mark(45, "b", MARK_SCHEDULED, 21.5);
	last_output(45, "b");
	answer(47, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 8 + 0.25);
	assert_ms(1, F_GPU_PREFILL, 12);
}

TEST(drafts_are_not_a_dummy_batch_that_runs_after_the_step_is_reported)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 21);
	gpu_counted_pass(10, 10, 20, 1);
	gpu_run(22, PRODUCT, 22, 30);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 0);
}
