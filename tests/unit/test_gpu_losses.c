/* GPU records that are missing, late or damaged must give null, and never a wrong time. */
#include "tests/unit/rig_gpu.h"

TEST(a_rank_whose_first_records_were_lost_leaves_no_partial_sum)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_pass(10, 10, 30);
	start_agent(21, 0);
	agent_event(90, (struct event){ EVENT_GPU_LOST, .lost = { 6 } });
	finish_with_gpu();
	assert_no_gpu_time(0);
}

TEST(a_rank_that_is_not_traced_leaves_no_partial_sum)
{
	for (enum gpu_state other = GPU_BLIND; other <= GPU_WAITING; other++) {
		start_with_gpu(SCHEDULING_SYNC);
		lone_request(10, "a", 35);
		gpu_pass(10, 10, 30);
		agent.pid = 21;
		agent_state(0, other);
		finish_with_gpu();
		if (other == GPU_BLIND)
			assert_no_gpu_time(0);
		else
			assert_ms(0, F_GPU_PREFILL, 20);
	}
}

TEST(a_phase_that_is_not_wholly_in_the_window_is_null)
{
	start(SCHEDULING_SYNC);
	start_agent(20, 15);
	submit_prompt(10, "a", 10);
	gpu_pass(16, 16, 20);
	step(21, 0, 1);
	gpu_pass(21, 21, 30);
	first_output(31, "a", 10);
	gpu_pass(31, 31, 40);
	agent_state(35, GPU_STOPPED);
	step(41, 1, 0);
	last_output(41, "a");
	answer(42, "a");
	finish_with_gpu();
	assert_unknown(0, F_GPU_PREFILL);
	assert_unknown(0, F_PREFILL_OWN);
	assert_unknown(0, F_GPU_DECODE);
}

enum fault { MISSING, NO_TIMES, BACKWARDS, DROPPED, CHANNEL_LOST, VERY_LATE, FAULTS };

TEST(a_step_with_anything_missing_is_null_and_the_next_is_whole)
{
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 35);
		agent.no_record = fault == MISSING || fault == NO_TIMES;
		agent.late_ms = fault == VERY_LATE ? 4000 : 90;
		gpu_run(10, PLAIN, 12, fault == BACKWARDS ? 11 : 15);
		agent.no_record = false;
		agent.late_ms = 90;
		if (fault == NO_TIMES)
			agent_work(100, (struct gpu_work){ WORK_KERNEL, agent.correlation });
		if (fault == DROPPED)
			agent_event(100, (struct event){ EVENT_GPU_LOST, .lost = { 1 } });
		if (fault == CHANNEL_LOST)
			rig_event(20, (struct event){ EVENT_CHANNEL_LOST });
		gpu_pass(10, 15, 30);
		lone_request(200, "b", 231);
		gpu_pass(200, 200, 230);
		finish_with_gpu();
		assert_no_gpu_time(0);
		assert_ms(1, F_GPU_PREFILL, 30);
		assert_int_equal(rig.gpu_lost > 0, fault != CHANNEL_LOST);
	}
}

TEST(work_whose_launch_was_not_seen_keeps_its_place)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	agent.unseen_launch = true;
	agent.late_ms = 150;
	gpu_run(10, PRODUCT, 10, 30);
	agent.unseen_launch = false;
	agent.late_ms = 10;
	gpu_sample(10, 30);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 20);
}

TEST(damaged_batches_do_no_harm)
{
	unsigned short seed[3] = { 3 };

	for (int round = 0; round < 60; round++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 35);
		gpu_pass(10, 10, 30);
		for (int i = 0; i < 200; i++) {
			char bytes[24];

			for (size_t at = 0; at < sizeof(bytes); at++)
				bytes[at] = (char)(nrand48(seed) % (nrand48(seed) % 3 ? 9 : 256));
			agent_event(i, (struct event){ EVENT_GPU_WORK,
						       .gpu_work = { bytes, sizeof(bytes) } });
		}
		finish_with_gpu();
		assert_no_gpu_time(0);
	}
}
