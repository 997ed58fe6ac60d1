/* The building blocks of GPU attribution: interval sets, clocks and kernel names. */
#include "tests/unit/unit.h"

#include "analysis/kernels.h"
#include "gpu/clock.h"
#include "gpu/interval_set.h"

TEST(an_interval_set_agrees_with_counting)
{
	unsigned short seed[3] = { 1 };
	struct interval_set interval_set = {};
	bool covered[4200] = {};

	for (int i = 0; i < 2000; i++) {
		long from = nrand48(seed) % 4000, until = from + nrand48(seed) % (i % 50 ? 4 : 200);
		long already = 0;

		for (long at = from; at < until; at++) {
			already += covered[at];
			covered[at] = true;
		}
		assert_int_equal(interval_set_within(&interval_set, from, until), already);
		assert_int_equal(interval_set_add(&interval_set, from, until),
				 until - from - already);
	}
	interval_set_free(&interval_set);
}

TEST(a_clock_is_followed_through_a_jump_and_when_it_counts_cycles)
{
	static struct gpu_clock clock;

	assert_true(gpu_clock_add(&clock, MS(5000), MS(0)));
	assert_true(gpu_clock_add(&clock, MS(5100), MS(100)));
	assert_false(gpu_clock_add(&clock, MS(4200), MS(200)));
	assert_true(gpu_clock_add(&clock, MS(4300), MS(300)));
	assert_false(gpu_clock_add(&clock, MS(1000), MS(400)));
	assert_false(gpu_clock_add(&clock, MS(1200), MS(500)));
	assert_true(gpu_clock_add(&clock, MS(1400), MS(600)));
	assert_int_equal(reading_to_host_ns(gpu_clock_reading(&clock, MS(50)), MS(5060)), MS(60));
	assert_int_equal(reading_to_host_ns(gpu_clock_reading(&clock, MS(250)), MS(4260)), MS(260));
	assert_int_equal(reading_to_host_ns(gpu_clock_reading(&clock, MS(550)), MS(1320)), MS(560));
}

TEST(names_are_demangled_and_an_endless_one_is_cut)
{
	static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
	char title[KERNEL_NAME_BYTES], endless[1024] = "_Z1fI1AIiiE";
	struct gpu_usage usage = {};

	assert_string_equal(
		kernel_title(title, usage_kernel(&usage, "_ZN4vllm6kernelILi16ElEEvPcS1_")),
		"vllm::kernel<16, long>");
	assert_string_equal(kernel_title(title, usage_kernel(&usage, "_Zx")), "_Zx");
	/* Each argument is twice the one before. */
	for (int i = 1; i < 35; i++)
		sprintf(endless + strlen(endless), "S0_IS%c_S%c_E", digits[i], digits[i]);
	sprintf(endless + strlen(endless), "Evv");
	assert_int_equal(strlen(kernel_title(title, usage_kernel(&usage, endless))),
			 KERNEL_NAME_BYTES - 1);
	usage_free(&usage);
}
