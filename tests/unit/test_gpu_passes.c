/* Where a forward pass ends when kernels are in no rule, or graphs are traced whole. */
#include "tests/unit/rig_gpu.h"

static void assert_split(double prefill_ms, double sample_ms, bool is_estimate)
{
	static const enum field parts[] = { F_PREFILL, F_FIRST_SAMPLE, F_PREFILL_OWN, F_GPU_PREFILL,
					    F_GPU_SAMPLE };

	assert_ms(0, F_GPU_PREFILL, prefill_ms);
	assert_ms(0, F_GPU_SAMPLE, sample_ms);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		assert_int_equal(rig.records[0].estimated[parts[i]], is_estimate);
}

/* A pass whose last known product ends at 20 and takes 1 ms. Then comes that kernel. */
static void end_with(int name, double took_ms)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_run(10, IN_NO_RULE, 10, 19);
	gpu_run(10, PRODUCT, 19, 20);
	gpu_run(10, name, 20, 20 + took_ms);
	gpu_sample(10, 20 + took_ms);
	finish_with_gpu();
}

TEST(gpu_time_is_an_estimate_if_an_unknown_kernel_may_give_the_logits)
{
	end_with(IN_NO_RULE, 2);
	assert_split(12, 0.5, true);
	end_with(IN_NO_RULE, 0.5);
	assert_split(10, 1, true);
	end_with(IN_NO_RULE, 0.005);
	assert_split(10, 0.505, false);
	end_with(PLAIN, 2);
	assert_split(10, 2.5, false);
}

TEST(gpu_time_is_an_estimate_if_no_matrix_product_is_known)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_run(10, IN_NO_RULE, 10, 20);
	gpu_sample(10, 20);
	finish_with_gpu();
	assert_split(10, 0.5, true);
}

TEST(gpu_graphs_are_forward_work_with_the_logits_in_them_or_after_them)
{
	for (int logits = 0; logits < 3; logits++) {
		start_with_gpu(SCHEDULING_SYNC);
		lone_request(10, "a", 35);
		gpu_run(10, PRODUCT, 10, 12);
		gpu_graph(10, 12, logits ? 19 : 20);
		if (logits)
			gpu_run(10, logits == 1 ? PRODUCT : IN_NO_RULE, 19, 20);
		gpu_sample(10, 20);
		finish_with_gpu();
		assert_split(10, 0.5, logits == 2);
		assert_int_equal(rig.devices[0].busy_ns, MS(10.5));
	}
}

/* "a" has an eager prefill of many kernels, and then one decode step that starts at 22. */
static void start_eagerly(void)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	for (int layer = 0; layer < 30; layer++)
		gpu_run(10, PLAIN, 10, 10);
	gpu_pass(10, 10, 20);
	first_output(21, "a", 10);
	step(30, 1, 0);
	last_output(30, "a");
	answer(31, "a");
}

TEST(gpu_graphs_make_a_pass_of_few_records_that_is_still_a_step)
{
	start_eagerly();
	gpu_graph(22, 22, 28);
	gpu_sample(22, 28);
	finish_with_gpu();
	assert_ms(0, F_GPU_DECODE, 6.5);
	assert_false(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(gpu_graphs_whose_work_never_shows_leave_their_step_unattributed)
{
	for (int shows_a_copy = 0; shows_a_copy < 2; shows_a_copy++) {
		start_eagerly();
		gpu_graph(22, 22, 23);
		agent.no_record = true;
		gpu_graph(22, 23, 27);
		if (shows_a_copy)
			gpu_record(WORK_COPY, 0, 23, 24);
		agent.no_record = false;
		gpu_pass(22, 27, 28);
		finish_with_gpu();
		assert_ms(0, F_GPU_PREFILL, 10);
		assert_unknown(0, F_GPU_DECODE);
		assert_int_equal(rig.gpu_lost, 1);
	}
}

TEST(gpu_graphs_that_hide_the_sampler_give_no_figure_as_sure)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	gpu_graph(10, 10, 20);
	gpu_run(10, 0, 20, 21);
	finish_with_gpu();
	assert_ms(0, F_GPU_PREFILL, 11);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_true(rig.records[0].estimated[F_FIRST_SAMPLE]);
	assert_unknown(0, F_GPU_SAMPLE);

	start_eagerly();
	gpu_graph(22, 22, 28);
	gpu_run(22, 0, 28, 29);
	lone_request(40, "b", 60);
	gpu_pass(40, 40, 50);
	finish_with_gpu();
	assert_unknown(0, F_GPU_DECODE);
	assert_ms(1, F_GPU_PREFILL, 10);
	assert_true(rig.records[1].estimated[F_GPU_PREFILL]);
}
