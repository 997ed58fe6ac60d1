/* How GPU work is cut into passes, and how a step's time is shared out. */
#include "tests/unit/rig_gpu.h"

TEST(a_token_that_the_engine_holds_is_first_sample)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 140);
	gpu_pass(10, 10, 60);
	finish_with_gpu();
	assert_ms(0, F_PREFILL, 50);
	assert_ms(0, F_FIRST_SAMPLE, 80);
	assert_ms(0, F_GPU_PREFILL, 50);
	assert_ms(0, F_GPU_SAMPLE, 0.5);
	assert_ms(0, F_GPU_DECODE, 0);
	for (enum field field = F_PREFILL; field <= F_GPU_DECODE; field++)
		assert_int_equal(rig.records[0].estimated[field], field == F_RTT);
}

TEST(a_compile_inside_a_step_is_a_gap_in_prefill)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 2031);
	gpu_run(10, PLAIN, 10, 20);
	gpu_pass(2020, 2020, 2030);
	finish_with_gpu();
	assert_ms(0, F_ENGINE_WAIT, 0);
	assert_ms(0, F_PREFILL, 2020);
	assert_ms(0, F_PREFILL_IDLE, 2000);
	assert_ms(0, F_PREFILL_OWN, 20);
	assert_ms(0, F_GPU_PREFILL, 20);
}

TEST(prefill_ends_on_the_device_and_not_with_its_launch)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 112.5);
	gpu_pass(12, 12, 112);
	finish_with_gpu();
	assert_ms(0, F_PREFILL, 102);
	assert_ms(0, F_PREFILL_IDLE, 2);
	assert_ms(0, F_FIRST_SAMPLE, 0.5);
}

TEST(overlaps_count_once_and_other_copies_neither_end_a_pass_nor_count)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 60);
	gpu_pass(1, 1, 2); /* a warm-up, which belongs to no step */
	gpu_run(10, PLAIN, 10, 30);
	gpu_run(10, PLAIN, 20, 35);
	gpu_run(11, 0, 35, 36); /* the model reads a value */
	gpu_run(36, PRODUCT, 40, 50);
	gpu_run(36, PLAIN, 50, 51); /* the temperature */
	gpu_run(36, SAMPLER, 51, 52);
	agent.thread = 2;
	gpu_run(36, 0, 37, 39); /* KV blocks are offloaded */
	agent.thread = 1;
	gpu_run(36, 0, 52, 53);
	gpu_run(36, TAIL, 53, 54);
	agent.amount = 1 << 24;
	gpu_run(37, 0, 54, 56); /* more KV blocks, from the model's own thread */
	agent.amount = agent.stream = 9;
	gpu_run(37, 0, 56, 58);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 36);
	assert_ms(0, F_GPU_SAMPLE, 4);
	assert_ms(0, F_PREFILL_OTHERS, 2);
	assert_ms(0, F_PREFILL_IDLE, 2);
	assert_int_equal(rig.devices[0].busy_ns, MS(36 + 4 + 2 + 4 + 1.5));
}

/* "a" decodes while "b" has 18 tokens in two chunks. */
static void mixed_steps(bool b_is_aborted)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	first_output(21, "a", 10);
	gpu_pass(10, 10, 20);
	step(32, 1, 1);
	output(32, "a");
	gpu_pass(21, 21, 22);
	step(133, 1, 2);
	output(133, "a");
	gpu_pass(32, 32, 132);
	step(234, 2, 0);
	last_output(234, "a");
	answer(235, "a");
	gpu_pass(133, 133, b_is_aborted ? 134 : 233);
	submit_prompt(25, "b", 18);
	if (b_is_aborted) {
		abort_job(100, "b");
	} else {
		mark(234, "b", MARK_SCHEDULED, 32);
		last_output(234, "b");
		answer(236, "b");
	}
	finish_with_gpu();
}

TEST(a_mixed_step_is_shared_by_tokens_and_is_an_estimate)
{
	mixed_steps(false);
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_false(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_ms(0, F_GPU_DECODE, 1.5 + 2 * 10.25);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
	assert_ms(1, F_GPU_PREFILL, 2 * 90 + 0.25);
	assert_ms(1, F_GPU_SAMPLE, 0.25);
	assert_ms(1, F_PREFILL_OWN, 180.25);
	assert_ms(1, F_PREFILL_OTHERS, 20.25);
	assert_ms(1, F_PREFILL_IDLE, 0.5);
	assert_true(rig.records[1].estimated[F_GPU_PREFILL]);
	assert_false(rig.records[1].estimated[F_PREFILL]);
}

TEST(the_time_of_a_prompt_that_was_aborted_unseen_goes_to_no_request)
{
	mixed_steps(true);
	assert_ms(0, F_GPU_DECODE, 1.5 + 1.25 + 1.5);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(a_prompt_that_is_aborted_in_its_only_step_adds_no_time_to_others)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 1);
	gpu_pass(10, 10, 20);
	first_output(21, "a", 10);
	gpu_pass(21, 21, 221);
	step(222, 1, 0);
	last_output(222, "a");
	answer(223, "a");
	submit_prompt(15, "b", 8000);
	abort_job(100, "b");
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 10.25);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(ranks_add_up_and_the_slowest_sets_the_marks)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_pass(10, 10, 30);
	start_agent(21, 0);
	gpu_run(10, PRODUCT, 12, 34);
	gpu_sample(36, 36); /* only the first rank's tokens are waited for */
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 42);
	assert_ms(0, F_PREFILL, 24);
	assert_ms(0, F_PREFILL_OWN, 22);
	assert_ms(0, F_GPU_SAMPLE, 1);
}

TEST(one_process_can_use_several_devices)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_run(10, PLAIN, 10, 25);
	agent.device = 1;
	gpu_pass(10, 20, 30);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 25);
	assert_int_equal(rig.devices[0].phase_ns[PHASE_PREFILL], MS(15));
	assert_int_equal(rig.devices[1].phase_ns[PHASE_PREFILL], MS(10));
}

TEST(a_model_that_matches_no_rule_has_its_step_times)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_run(10, PLAIN, 10, 20);
	gpu_run(10, 0, 20, 21);
	gpu_run(21, PLAIN, 21, 30);
	gpu_run(21, 0, 30, 31);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 21);
	assert_ms(0, F_PREFILL, 20);
	assert_unknown(0, F_GPU_SAMPLE);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_true(rig.records[0].estimated[F_FIRST_SAMPLE]);
}

TEST(the_batch_kernel_shows_a_member_that_the_engine_does_not_report)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_counted_pass(10, 10, 32, 2);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 20);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
}

TEST(time_preempted_is_in_no_part_of_prefill_and_recomputing_later_is_decode)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	gpu_pass(10, 10, 20);
	step(21, 0, 1);
	step(50, 0, 0);
	gpu_pass(50, 50, 70);
	step(71, 1, 1);
	mark(71, "a", MARK_SCHEDULED, 10);
	mark(71, "a", MARK_PREEMPTED, 21);
	mark(71, "a", MARK_SCHEDULED, 50);
	output(71, "a");
	step(90, 0, 0);
	gpu_pass(90, 90, 100);
	step(101, 0, 1);
	gpu_pass(101, 101, 111);
	step(112, 1, 0);
	mark(112, "a", MARK_PREEMPTED, 71);
	mark(112, "a", MARK_SCHEDULED, 90);
	last_output(112, "a");
	answer(113, "a");
	finish_with_gpu();
	assert_ms(0, F_PREFILL, 31);
	assert_ms(0, F_PREFILL_OWN, 30.5);
	assert_ms(0, F_GPU_PREFILL, 30.5);
	assert_ms(0, F_GPU_DECODE, 21);
}

#define RANDOM_JOBS 8

struct random_job {
	char id[2];
	int tokens, given;
};

/* Runs one step of the unfinished jobs, on kernels that overlap at random. Returns its end. */
static int random_step(struct random_job *jobs, int count, int start_ms, bool *busy,
		       unsigned int *seed)
{
	int members = 0, until_ms = start_ms;

	for (int i = 0; i < count; i++)
		members += jobs[i].given < jobs[i].tokens;
	for (int kernels = 1 + rand_r(seed) % 4, from_ms = start_ms; members && kernels--;) {
		int end_ms = from_ms + 1 + rand_r(seed) % 5;

		gpu_run(start_ms, PRODUCT, from_ms, end_ms);
		memset(busy + from_ms, true, end_ms - from_ms);
		until_ms = MAX(until_ms, end_ms);
		from_ms += rand_r(seed) % 6;
	}
	if (!members)
		return start_ms;
	gpu_run(start_ms, SAMPLER, until_ms, until_ms + 0.5);
	gpu_run(start_ms, 0, until_ms + 0.5, until_ms + 1);
	busy[until_ms] = true;
	until_ms += 2;
	step(until_ms, members, 0);
	for (struct random_job *job = jobs; job < jobs + count; job++) {
		if (job->given == job->tokens)
			continue;
		if (!job->given++)
			mark(until_ms, job->id, MARK_SCHEDULED, start_ms);
		(job->given == job->tokens ? last_output : output)(until_ms, job->id);
	}
	return until_ms;
}

TEST(in_any_schedule_the_requests_gpu_times_add_up_to_the_devices)
{
	for (unsigned int round = 0; round < 60; round++) {
		struct random_job jobs[RANDOM_JOBS];
		bool busy[END_MS] = {};
		unsigned int seed = round;
		int now_ms = 10;
		int64_t busy_us = 0, attributed_us = 0;

		start_with_gpu(SCHEDULING_SYNC);
		for (int count = 0, steps = 0; steps < RANDOM_JOBS + 6; steps++) {
			for (int new = rand_r(&seed) % 2 + 1; new --&&count < RANDOM_JOBS;
			     count++) {
				jobs[count] = (struct random_job){ { (char)('a' + count) },
								   1 + rand_r(&seed) % 6 };
				submit_prompt(now_ms, jobs[count].id, 1 + rand_r(&seed) % 500);
				answer(1000, jobs[count].id);
			}
			now_ms = random_step(jobs, count, now_ms + 1, busy, &seed) +
				 rand_r(&seed) % 3;
		}
		finish_with_gpu();
		for (int ms = 0; ms < END_MS; ms++)
			busy_us += busy[ms] ? 1000 : 0;
		assert_int_equal(rig.count, RANDOM_JOBS);
		for (size_t i = 0; i < RANDOM_JOBS; i++)
			for (enum field field = F_GPU_PREFILL; field <= F_GPU_DECODE; field++)
				attributed_us += rig.records[i].number[field];
		assert_int_equal(rig.devices[0].busy_ns, busy_us * NS_PER_US);
		assert_in_range(attributed_us, busy_us - 3L * RANDOM_JOBS,
				busy_us + 3L * RANDOM_JOBS);
	}
}
