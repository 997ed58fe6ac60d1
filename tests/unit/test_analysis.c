/* A run's summary, and the parsing of times and text. */
#include "analysis/summary.h"
#include "base/clock.h"
#include "base/text.h"
#include "tests/unit/unit.h"

static void add_request(struct summary *summary, int64_t queue_us, int64_t prefill_us, bool stream)
{
	struct record record;

	record_clear(&record);
	record.number[F_STREAM] = stream;
	record.number[F_QUEUE] = queue_us;
	record.number[F_PREFILL] = prefill_us;
	record.number[F_TTFT] = queue_us + prefill_us;
	summary_add(summary, &record);
}

static const struct distribution *row_of(const struct population *population, enum field field)
{
	size_t row = 0;

	while (summary_field(row) != field)
		row++;
	return &population->rows[row];
}

TEST(a_wait_of_hours_keeps_its_place_and_its_milliseconds)
{
	static const int64_t waits_us[] = { INT64_C(7200000123456), INT32_MAX,
					    INT64_C(7200000999) };
	struct summary summary = {};

	for (size_t i = 0; i < ARRAY_SIZE(waits_us); i++)
		add_request(&summary, waits_us[i], 0, i);
	summary_finish(&summary);
	assert_int_equal(row_of(&summary.streamed, F_TTFT)->percentile_us[0], INT32_MAX);
	assert_int_equal(row_of(&summary.streamed, F_TTFT)->percentile_us[2], 7200000000);
	assert_int_equal(row_of(&summary.not_streamed, F_TTFT)->percentile_us[0],
			 INT64_C(1000) * INT32_MAX);
	assert_int_equal(row_of(&summary.not_streamed, F_TTFT)->max_us, waits_us[0]);
	summary_free(&summary);
}

TEST(percentiles_are_by_nearest_rank_and_shares_are_of_the_slowest)
{
	struct summary summary = {};

	for (int64_t i = 100; i > 0; i--)
		add_request(&summary, i > 95 ? 3 * i : 0, i, true);
	add_request(&summary, 0, 9999, false);
	summary_finish(&summary);

	const struct distribution *ttft = row_of(&summary.streamed, F_TTFT);

	assert_int_equal(ttft->percentile_us[0], 50);
	assert_int_equal(ttft->percentile_us[1], 95);
	assert_int_equal(ttft->percentile_us[2], 4 * 99);
	assert_int_equal(summary.streamed.slow_count, 5);
	assert_float_equal(row_of(&summary.streamed, F_QUEUE)->slow_share, 0.75, 1e-6);
	assert_false(known(row_of(&summary.streamed, F_NETWORK)->percentile_us[0]));
	assert_int_equal(summary.not_streamed.count, 1);
	summary_free(&summary);
}

TEST(a_long_run_is_sampled_evenly_in_bounded_memory)
{
	struct summary summary = {};
	size_t full_bytes = 0;

	for (int64_t i = 0; i < 3 * MAX_SAMPLES; i++) {
		add_request(&summary, i, 0, true);
		if (i == MAX_SAMPLES)
			full_bytes = summary.streamed.samples.capacity;
	}
	summary_finish(&summary);
	assert_true(summary.streamed.sampled);
	assert_int_equal(summary.streamed.samples.capacity, full_bytes);
	assert_in_range(row_of(&summary.streamed, F_TTFT)->percentile_us[0], 1.48 * MAX_SAMPLES,
			1.52 * MAX_SAMPLES);
	summary_free(&summary);
}

TEST(a_smaller_sample_is_as_even_and_keeps_exact_counts)
{
	struct summary summary = { .most_samples = 4096 };

	for (int64_t i = 0; i < 40000; i++) {
		assert_int_equal(summary.streamed.sampled, i > 4096);
		add_request(&summary, i, 0, true);
	}
	summary_finish(&summary);
	assert_int_equal(population_sample_size(&summary.streamed), 4096);
	assert_int_equal(summary.streamed.count, 40000);
	assert_int_equal(row_of(&summary.streamed, F_TTFT)->max_us, 39999);
	assert_in_range(row_of(&summary.streamed, F_TTFT)->percentile_us[0], 19000, 21000);
	summary_free(&summary);
}

TEST(a_time_is_the_same_in_every_spelling)
{
	static const char *const same[] = { "2026-03-01T00:00:00Z",	 "2026-03-01t00:00:00.000z",
					    "2026-03-01 01:30:00+01:30", "2026-02-28T19:00-0500",
					    "2026-03-01 00:00",		 "2026-03-01" };
	static const char *const bad[] = { "", "03/01/2026", "2026-02-30", "2026-03-01T25:00",
					   "1 x" };
	char text[TIME_TEXT_BYTES];
	int64_t ns;

	for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
		assert_true(parse_time(same[i], &ns));
		assert_string_equal(format_time(text, ns), "2026-03-01T00:00:00.000000Z");
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(parse_time(bad[i], &ns) || parse_duration(bad[i], NS_PER_S, &ns));
	assert_true(parse_duration("1m30.5s", 0, &ns));
	assert_int_equal(ns, MS(90500));
	assert_false(parse_duration("-1s", 0, &ns) || parse_duration("1e99s", 0, &ns));
}

TEST(text_for_a_terminal_has_no_controls_and_is_utf8)
{
	char safe[32];

	assert_string_equal(text_for_terminal(safe, sizeof(safe), "a\033[2J\n\xc2\x9b\xc3\xa9\xff"),
			    "a?[2J??\xc3\xa9\xef\xbf\xbd");
	assert_string_equal(text_for_terminal(safe, 3, "a\xc3\xa9"), "a");
}
