/* Checks the rules that the table of the parts of TTFT must keep. */
#include "tests/unit/unit.h"

#include "analysis/waterfall.h"

TEST(reports_list_every_part_once_under_its_component)
{
	enum field component = FIELDS;
	int listed[FIELDS] = {};

	for (size_t row = 0; row < SPLIT_ROWS; row++) {
		if (part_is_component(&split_rows[row]))
			component = split_rows[row].field;
		assert_int_equal(split_rows[row].component, component);
		listed[split_rows[row].field]++;
	}
	for (size_t i = 0; i < SPLIT_ROWS; i++) {
		assert_int_equal(listed[ttft_parts[i].field], 1);
		assert_int_equal(fields[ttft_parts[i].field].kind, KIND_DURATION);
	}
}

TEST(a_waterfall_draws_unattributed_time_where_an_event_was_missed)
{
	static const enum field expected[] = { F_UPLOAD, F_PREPROCESS, F_UNATTRIBUTED, F_RTT };
	struct stretch stretches[MAX_STRETCHES];
	struct record record;

	record_clear(&record);
	record.number[F_TTFT] = 100;
	record.number[F_NETWORK] = 3;
	record.number[F_UPLOAD] = 1;
	record.number[F_RTT] = 2;
	record.number[F_FRONTEND] = record.number[F_PREPROCESS] = 7;
	assert_int_equal(waterfall_of(&record, stretches), ARRAY_SIZE(expected));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
		assert_int_equal(stretches[i].field, expected[i]);
	assert_int_equal(stretches[2].from_us, 8);
	assert_int_equal(stretches[2].length_us, 90);
}
