/* Counts the signs of each scheduling mode, and picks the likeliest. */
#include "timeline/scheduling.h"

/* One sign confirms the options. This many overrule them. */
#define OVERRULING_SIGNS 3
/* A token from the very next step is the sign that is least likely to come by accident. */
#define NEXT_STEP_TOKEN_WEIGHT 4
/* No engine has a smaller budget of tokens for a step. */
#define MIN_BUDGET_TOKENS 32

const char *const scheduling_names[] = { "sync", "async", "deep" };

static int64_t likeliest_mode(const struct scheduling_evidence *evidence)
{
	int64_t sync =
		evidence->next_step_tokens * NEXT_STEP_TOKEN_WEIGHT + evidence->long_next_steps;
	int64_t hint = evidence->hint;

	if (sync >= (known(hint) ? OVERRULING_SIGNS : 1) && sync >= evidence->async)
		return SCHEDULING_SYNC;
	if (evidence->async < (hint == SCHEDULING_SYNC ? OVERRULING_SIGNS : 1) ||
	    hint == SCHEDULING_DEEP)
		return hint;
	return evidence->deep >= OVERRULING_SIGNS && evidence->deep > evidence->one_ahead ?
		       SCHEDULING_DEEP :
		       SCHEDULING_ASYNC;
}

void scheduling_set_hint(struct steps *steps, int64_t hint, bool is_trusted)
{
	steps->evidence.trusts_hint = is_trusted;
	steps->evidence.hint = hint >= 0 && hint <= SCHEDULING_DEEP ? hint : UNKNOWN;
	steps->scheduling = likeliest_mode(&steps->evidence);
}

static bool is_confirmed(const struct steps *steps, bool trusts_hint)
{
	const struct scheduling_evidence *evidence = &steps->evidence;
	int64_t sync = evidence->next_step_tokens + evidence->long_next_steps;
	int64_t signs = steps_are_sync(steps) ? sync : evidence->async;
	int64_t against = steps_are_sync(steps) ? evidence->async : sync;

	return signs >= OVERRULING_SIGNS ||
	       ((signs || trusts_hint) && !against && known(evidence->hint) &&
		steps->scheduling == evidence->hint);
}

bool scheduling_is_observed(const struct steps *steps)
{
	return is_confirmed(steps, false);
}

bool scheduling_is_sure(const struct steps *steps)
{
	return is_confirmed(steps, steps->evidence.trusts_hint);
}

/*
 * A sync engine puts a lone prompt's largest chunk in the next step, and an async engine puts none
 * of it there. Returns the mode that the steps' lengths show, or UNKNOWN.
 */
static int64_t mode_by_lengths(const struct steps *steps, int64_t rank, const struct step *before,
			       const struct step *next)
{
	const struct step *earlier = steps_before(steps, rank, before->stamp_ns);
	const struct step *later = steps_next(steps, rank, next);

	if (!earlier || !earlier->running || !before->running || !later)
		return UNKNOWN;

	int64_t before_ns = before->stamp_ns - earlier->stamp_ns;
	int64_t next_ns = next->stamp_ns - before->stamp_ns;
	int64_t later_ns = later->stamp_ns - next->stamp_ns;

	if (next_ns >= 2 * before_ns && next_ns >= later_ns - later_ns / 5)
		return SCHEDULING_SYNC;
	if (next_ns <= before_ns + before_ns / 4 && later_ns >= next_ns + next_ns / 2)
		return SCHEDULING_ASYNC;
	return UNKNOWN;
}

/* For a job that got no token from the step after it was scheduled. */
static void learn_from_late_token(struct steps *steps, const struct first_token *job,
				  const struct step *before, const struct step *next,
				  int64_t spanned)
{
	struct scheduling_evidence *evidence = &steps->evidence;
	bool is_alone = before->running <= before->outputs && !next->has_prefill &&
			next->running <= next->outputs + 1;
	int64_t decode_tokens = before->running + MAX(next->details.counts[STEP_DRAFTED], 0);
	/* An engine may lift its threshold for a prompt that is alone, and so show a larger chunk.
	 */
	int64_t threshold = limit_or(&steps->limits, LIMIT_THRESHOLD, 0) ?: INT32_MAX;
	bool fits_a_step = known(job->uncached_tokens) && job->uncached_tokens <= threshold &&
			   job->uncached_tokens + decode_tokens <=
				   MAX(evidence->largest_chunk, MIN_BUDGET_TOKENS);
	int64_t by_lengths = is_alone ? mode_by_lengths(steps, job->rank, before, next) : UNKNOWN;

	if (by_lengths == SCHEDULING_SYNC || !fits_a_step) {
		evidence->long_next_steps += by_lengths == SCHEDULING_SYNC;
		evidence->async += by_lengths == SCHEDULING_ASYNC;
		return;
	}
	/*
	 * A step's token budget can run out in a prompt that would fit. That cuts only one prompt,
	 * so a second late token from the same scheduling is evidence.
	 */
	if (is_alone || evidence->last_late_ns == job->scheduled_ns) {
		evidence->async++;
		evidence->one_ahead += spanned == 2;
		evidence->deep += spanned > 2 && is_alone;
	}
	evidence->last_late_ns = job->scheduled_ns;
}

void scheduling_learn(struct steps *steps, const struct first_token *job)
{
	struct scheduling_evidence *evidence = &steps->evidence;
	const struct step *before = steps_before(steps, job->rank, job->scheduled_ns + 1);
	const struct step *next = steps_after(steps, job->rank, job->scheduled_ns);
	int64_t spanned = steps_between(steps, job->rank, job->scheduled_ns,
					steps_stamp_of(steps, job->rank, job->sampled_ns));

	if (!next || !spanned)
		return;
	evidence->largest_chunk =
		MAX(evidence->largest_chunk, MAX(job->uncached_tokens, 0) / spanned);
	/* Two steps were scheduled with none ending between them. */
	if (next->first_scheduled_ns < job->scheduled_ns && spanned > 1)
		evidence->async++;
	else if (before && spanned == 1)
		evidence->next_step_tokens += before->running && before->gave_tokens;
	else if (before)
		learn_from_late_token(steps, job, before, next, spanned);
	steps->scheduling = likeliest_mode(evidence);
}
