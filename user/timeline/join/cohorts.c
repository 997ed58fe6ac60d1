/* Opens and closes cohorts, and tracks whether their count can be trusted. */
#include "timeline/join/cohorts.h"

#include <stdlib.h>

/* After this long with no request waiting, no earlier one is still going to be submitted. */
#define DISTRUST_LASTS_NS (30 * NS_PER_S)

/* After a job from an unseen request, more may follow for this long without showing. */
#define UNSEEN_LASTS_NS (10 * NS_PER_S)

static struct cohort *retain(struct cohort *cohort)
{
	cohort->references++;
	return cohort;
}

void cohort_release(struct cohort *cohort)
{
	if (cohort && !--cohort->references)
		free(cohort);
}

void cohorts_free(struct cohorts *cohorts)
{
	cohort_release(cohorts->open);
}

static void close_cohort(struct cohorts *cohorts)
{
	struct cohort *cohort = cohorts->open;

	cohorts->unsubmitted = 0;
	cohorts->open = NULL;
	if (!cohort)
		return;
	cohort->is_closed = true;
	cohort->was_sure = !cohorts->is_distrusted && cohorts->sure_since_ns <= cohort->opened_ns;
	cohort_release(cohort);
}

static void count_down(struct cohorts *cohorts)
{
	if (--cohorts->unsubmitted <= 0)
		close_cohort(cohorts);
}

static void distrust(struct cohorts *cohorts, int64_t now_ns)
{
	cohorts->is_distrusted = true;
	cohorts->distrusted_ns = now_ns;
	cohorts->surplus = 0;
}

static void trust_again(struct cohorts *cohorts, int64_t since_ns)
{
	if (!cohorts->is_distrusted || since_ns <= cohorts->distrusted_ns + LONG_PREPROCESS_NS)
		return;
	cohorts->is_distrusted = false;
	cohorts->sure_since_ns = since_ns;
}

void cohorts_miscount(struct cohorts *cohorts, int64_t now_ns)
{
	/*
	 * If the count is already distrusted, the job is more likely a late one for a request that
	 * was given up on.
	 */
	bool is_unseen = !cohorts->is_distrusted || cohorts->invalid_until_ns > now_ns;

	cohorts->invalid_until_ns = now_ns + (is_unseen ? UNSEEN_LASTS_NS : 0);
	distrust(cohorts, now_ns);
}

void cohorts_explain_surplus(struct cohorts *cohorts, int64_t groups, int64_t now_ns)
{
	if (!cohorts->is_distrusted || cohorts->surplus != groups)
		return;
	cohorts->is_distrusted = false;
	cohorts->sure_since_ns = cohorts->invalid_until_ns = now_ns;
}

void cohorts_miss_events(struct cohorts *cohorts, int64_t now_ns)
{
	distrust(cohorts, now_ns);
	close_cohort(cohorts);
}

struct cohort *cohorts_add_request(struct cohorts *cohorts, int64_t now_ns)
{
	if (!cohorts->waiting && now_ns - cohorts->distrusted_ns > DISTRUST_LASTS_NS)
		trust_again(cohorts, now_ns);
	if (!cohorts->open) {
		cohorts->open = retain(xzalloc(sizeof(struct cohort)));
		cohorts->open->opened_ns = now_ns;
	}
	cohorts->open->requests++;
	cohorts->open->connected++;
	cohorts->unsubmitted++;
	cohorts->waiting++;
	return retain(cohorts->open);
}

struct cohort *cohorts_add_group(struct cohorts *cohorts, int64_t now_ns)
{
	if (!cohorts->open) {
		bool has_other_reason = cohorts->is_distrusted ? !cohorts->surplus :
								 cohorts->invalid_until_ns > now_ns;
		int64_t before = cohorts->is_distrusted ? cohorts->surplus : 0;

		cohorts_miscount(cohorts, now_ns);
		cohorts->surplus = has_other_reason ? 0 : before + 1;
		return NULL;
	}

	struct cohort *cohort = retain(cohorts->open);

	count_down(cohorts);
	return cohort; /* NOLINT(clang-analyzer-unix.Malloc): retain() keeps it */
}

static void stop_waiting(struct cohorts *cohorts, int64_t now_ns)
{
	/* No request is left that could be unsubmitted, so the count is too high. */
	if (!--cohorts->waiting && cohorts->open)
		cohorts_miss_events(cohorts, now_ns);
}

void cohorts_join(struct cohorts *cohorts, struct cohort *of_request, const struct cohort *of_group,
		  int64_t now_ns)
{
	if (of_request != of_group) {
		/* A cohort that was never trusted says nothing about the present count. */
		if (cohort_is_sure(cohorts, of_request))
			cohorts_miscount(cohorts, now_ns);
	} else if (!--of_request->requests && of_request->is_closed) {
		cohorts->has_been_confirmed = true;
		trust_again(cohorts, of_request->opened_ns);
	}
	stop_waiting(cohorts, now_ns);
}

void cohorts_give_up(struct cohorts *cohorts, struct cohort *cohort, enum submission submission,
		     int64_t now_ns)
{
	if (!cohort->is_closed && submission != SURELY_SUBMITTED) {
		if (submission == NEVER_SUBMITTED)
			cohort->requests--;
		else
			distrust(cohorts, now_ns);
		count_down(cohorts);
	}
	stop_waiting(cohorts, now_ns);
}

bool cohort_is_sure(const struct cohorts *cohorts, const struct cohort *cohort)
{
	return cohort && cohorts->invalid_until_ns < cohort->opened_ns &&
	       (cohort->was_sure ||
		(!cohorts->is_distrusted && cohorts->sure_since_ns <= cohort->opened_ns));
}
