/* When the count of a front end's unsubmitted requests can be trusted again. */
#include "tests/unit/unit.h"
#include "timeline/join/cohorts.h"

/* One request gets three groups. Returns whether the next request's cohort is trusted. */
static bool is_sure_after(int64_t explained_groups, bool had_loss)
{
	struct cohorts cohorts = {};

	if (had_loss)
		cohorts_miss_events(&cohorts, MS(999));

	struct cohort *first = cohorts_add_request(&cohorts, MS(1000));

	for (int i = 0; i < 3; i++)
		cohort_release(cohorts_add_group(&cohorts, MS(1001 + i)));
	cohorts_join(&cohorts, first, NULL, MS(1020));
	cohorts_explain_surplus(&cohorts, explained_groups, MS(1100));

	struct cohort *next = cohorts_add_request(&cohorts, MS(2000));
	bool is_sure = cohort_is_sure(&cohorts, next);

	cohort_release(first);
	cohort_release(next);
	cohorts_free(&cohorts);
	return is_sure;
}

TEST(a_count_is_trusted_again_only_if_choices_explain_the_whole_surplus)
{
	assert_true(is_sure_after(2, false));
	assert_false(is_sure_after(1, false));
	assert_false(is_sure_after(3, false));
	assert_false(is_sure_after(2, true));
}
