/* Goes through the steps of a stream that stalled. */
#include "diagnose/stream_stalls.h"

#include <inttypes.h>

#include "base/text.h"
#include "diagnose/measure/io.h"
#include "diagnose/measure/slow_steps.h"

/* Later prompts are counted, but not listed. */
#define MOST_PROMPTS 256
/* A gap at the client is the step's length, give or take the front end's delays. */
#define STEP_SHARE_OF_GAP 0.8

int64_t stalled_stream_end_ns(const struct record *record)
{
	const struct request_context *context = record->context;

	return record->number[F_STALLED] > 0 && context_has_engine(context) &&
			       context->job->outputs && !record->number[F_EVENTS_LOST] ?
		       context->job->last.stamp_ns + context->shift_ns :
		       UNKNOWN;
}

static void add_prompt(struct buffer *prompts, const struct interval *job, int64_t ns)
{
	struct stalling_prompt *all = (struct stalling_prompt *)prompts->data;
	size_t count = ITEM_COUNT(struct stalling_prompt, prompts), at = count;

	while (at && all[at - 1].job != job)
		at--;
	if (at)
		all[at - 1].ns += ns;
	else if (count < MOST_PROMPTS)
		buffer_append(prompts, &(struct stalling_prompt){ job, ns }, sizeof(*all));
}

/* Returns whether the step held a prompt. */
static bool add_prompts(struct stream_stalls *stalls, const struct request_context *context,
			int64_t from_ns, int64_t until_ns, int64_t ns)
{
	bool has_prompt = false;

	FOR_EACH_INTERVAL (job, &context->jobs->job_intervals, from_ns, until_ns) {
		if (!context_is_other_job(context, job) ||
		    overlap_ns(from_ns, until_ns, job->from_ns, job->until_ns) <
			    (until_ns - from_ns) / 2)
			continue;
		add_prompt(&stalls->prompts, job, ns);
		has_prompt = true;
	}
	return has_prompt;
}

/* Gives the stalled step to the slow run that it was in, if any. */
static bool add_to_slow_run(struct buffer *delays, int64_t from_ns, int64_t until_ns)
{
	FOR_EACH_ITEM (struct slow_delay, delay, delays) {
		if (overlap_ns(from_ns, until_ns, delay->run.from_ns, delay->run.until_ns) >
		    (until_ns - from_ns) / 2) {
			delay->ns += until_ns - from_ns;
			return true;
		}
	}
	return false;
}

struct stream_stalls stream_stalls_find(const struct record *record)
{
	const struct request_context *context = record->context;
	int64_t end_ns = stalled_stream_end_ns(record), from_ns = context->marks[SAMPLED];
	struct stream_stalls stalls = {};

	if (!known(end_ns))
		return stalls;

	const struct steps *steps = work_steps(context->jobs);
	int64_t rank = work_rank(context->jobs, context->rank), steps_ns = 0;
	double least_ns = STEP_SHARE_OF_GAP * (double)context->least_stall_ns;

	stalls.slow_delays = slow_delays_between(record, from_ns, end_ns);
	FOR_EACH_ITEM (struct slow_delay, delay, &stalls.slow_delays)
		delay->ns = 0;
	for (const struct step *step = steps_after(steps, rank, from_ns - context->shift_ns);
	     step && from_ns < end_ns - NS_PER_MS; step = steps_next(steps, rank, step)) {
		int64_t until_ns = context_step_end_ns(context, step), ns = until_ns - from_ns;

		if ((double)ns >= least_ns) {
			steps_ns += ns;
			if (!add_to_slow_run(&stalls.slow_delays, from_ns, until_ns) &&
			    add_prompts(&stalls, context, from_ns, until_ns, ns))
				stalls.prompts_ns += ns;
		}
		from_ns = until_ns;
	}
	if (context->job->preemptions)
		stalls.preempted_ns = MAX(field_ns(record, F_STALLED) - steps_ns, 0);
	return stalls;
}

void stream_stalls_free(struct stream_stalls *stalls)
{
	buffer_free(&stalls->prompts);
	buffer_free(&stalls->slow_delays);
}

static void blame_prompts(struct blame *blame, const struct record *record,
			  const struct stream_stalls *stalls)
{
	const struct stalling_prompt *worst = NULL;

	FOR_EACH_ITEM (const struct stalling_prompt, prompt, &stalls->prompts)
		if (!worst || prompt->ns > worst->ns)
			worst = prompt;
	if (!worst)
		return;
	blame->reason = CAUSE_LONG_PROMPTS;
	blame->ns = stalls->prompts_ns;
	blame->blockers = (int64_t)ITEM_COUNT(struct stalling_prompt, &stalls->prompts);
	blame->blocker_tokens = worst->job->job.tokens;
	blame->blocker_tokens_are_guess = worst->job->job.tokens_are_guess;
	blame_set_blocker(blame, record, worst->job);
}

/* Makes the costliest cause of slow steps the blame's reason, if it cost more. */
static void blame_slow_steps(struct blame *blame, const struct record *record,
			     const struct buffer *delays)
{
	const struct slow_totals totals = slow_totals_of(delays);
	enum cause most = CAUSE_NONE;

	FOR_EACH_ITEM (const struct slow_delay, delay, delays)
		most = totals.ns[delay->cause] > totals.ns[most] ? delay->cause : most;
	if (!totals.worst[most] || totals.ns[most] <= blame->ns)
		return;

	const struct interval *run = &totals.worst[most]->run;
	const struct service_wait wait = calls_of_engine(&record->context->jobs->calls, run->place,
							 run->from_ns, run->until_ns);

	*blame = blame_empty(most);
	blame_set_slow_delay(blame, record, totals.worst[most]);
	if (most == CAUSE_IO)
		blame_add_io(blame, WAITER_ENGINE, &wait, totals.ns[most]);
	blame->reason = most;
	blame->ns = totals.ns[most];
}

struct blame stream_blame_find(const struct record *record)
{
	struct stream_stalls stalls = stream_stalls_find(record);
	struct blame blame = blame_empty(CAUSE_NONE);

	blame_prompts(&blame, record, &stalls);
	blame_slow_steps(&blame, record, &stalls.slow_delays);
	if (stalls.preempted_ns > blame.ns) {
		blame = blame_empty(CAUSE_NONE);
		blame.reason = CAUSE_KV_CACHE;
		blame.ns = stalls.preempted_ns;
		blame.preemptions = record->context->job->preemptions;
	}
	stream_stalls_free(&stalls);
	blame.cause = blame.ns > 0 ? CAUSE_STREAMS_STALLED : CAUSE_NONE;
	blame.ns = MIN(blame.ns, field_ns(record, F_STALLED));
	return blame;
}

void word_stream_stalls(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "between its tokens, ");
	if (blame->reason == CAUSE_KV_CACHE) {
		sentence_add(to, "while it was preempted for want of KV cache");
	} else if (blame->reason == CAUSE_LONG_PROMPTS) {
		sentence_add(to, "to the prefill of %" PRId64 " other prompt%s", blame->blockers,
			     plural(blame->blockers));
		if (*blame->blocker_id)
			sentence_add(
				to, ". Request %s cost it most, with %s%" PRId64 " uncached tokens",
				blame->blocker_id,
				blame->blocker_tokens_are_guess ? "roughly " : "",
				blame->blocker_tokens);
	} else {
		cause_table[blame->reason].word_evidence(to, blame);
	}
}

void advise_stream_stalls(struct advice *advice, const struct blame *blame)
{
	const struct cause_row *row = &cause_table[blame->reason];

	if (blame->reason == CAUSE_LONG_PROMPTS)
		return;
	*advice = row->advice;
	if (row->refine_advice)
		row->refine_advice(advice, blame);
}
