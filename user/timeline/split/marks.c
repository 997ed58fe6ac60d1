/* Collects the moments of a request's life, on one clock and in order: steps 1 to 3 of split.h. */
#include "timeline/split/internal.h"

/* The two clocks are read at slightly different places, and a stamp is rounded. */
#define CLOCK_SLACK_NS (50 * NS_PER_US)

/*
 * What to add to the engine's stamps, or UNKNOWN if they cannot be true of this request. An engine
 * on another host has its own clock, which is lined up by taking the first output to have arrived
 * at once.
 */
static int64_t stamp_shift(struct split *split, int64_t clock_offset_ns)
{
	const struct job *job = split->job;
	int64_t earliest_ns = job->first.stamp_ns, read_ns = split->request->read_ns;

	for (size_t i = 0; i < job->mark_count; i++) {
		if (job->marks[i].stamp_ns > job->first.stamp_ns)
			return UNKNOWN;
		earliest_ns = MIN(earliest_ns, job->marks[i].stamp_ns);
	}

	int64_t shift_ns = -clock_offset_ns;

	if (earliest_ns + shift_ns < read_ns - CLOCK_SLACK_NS ||
	    job->first.stamp_ns + shift_ns > job->first.seen_ns + CLOCK_SLACK_NS) {
		shift_ns = job->first.seen_ns - job->first.stamp_ns;
		split->foreign_clock = true;
	}
	if (earliest_ns + shift_ns < read_ns - CLOCK_SLACK_NS)
		return UNKNOWN;
	/* The probe on the send can run after the engine has taken the request in. */
	split->marks[SUBMITTED] = MIN(split->marks[SUBMITTED], earliest_ns + shift_ns);
	return shift_ns;
}

static void place_engine_marks(struct split *split, struct jobs *jobs)
{
	const struct job *job = split->job;

	split->marks[SUBMITTED] = job->submitted_ns;
	if (!job->outputs || job->missed_first || job->first_is_undated)
		return;

	int64_t shift_ns = stamp_shift(split, jobs->steps.clock_offset_ns);

	if (!known(shift_ns))
		return;
	starts_resolve_through(jobs, job);
	split->shift_ns = shift_ns;
	split->marks[SAMPLED] = job->first.stamp_ns + shift_ns;
	if (known(job->start.stamp_ns) && !job->start.is_presumed)
		split->marks[STARTED] = job->start.stamp_ns + shift_ns;
	split->marks_are_guess = job_start_is_estimate(jobs, job);
	split->start_is_guess = split->marks_are_guess || job->start.needs_gpu;
	if (known(job->prefilled_stamp_ns))
		split->marks[PREFILLED] =
			MIN(job->prefilled_stamp_ns, job->first.stamp_ns) + shift_ns;
	if (!job->gpu_time || !known(job->gpu_time->prefilled_ns) || split->foreign_clock)
		return;
	split->prefilled_is_guess = job->gpu_time->prefilled_is_guess;
	split->marks[PREFILLED] = MIN(job->gpu_time->prefilled_ns, split->marks[SAMPLED]);
	if (!known(job->gpu_time->started_ns))
		return;
	split->marks[STARTED] = job->gpu_time->started_ns;
	split->start_is_guess = split->marks_are_guess || job->gpu_time->start_is_guess;
}

/* Makes the marks rise, with none before last later than last, and rounds them to microseconds. */
static void put_in_order(int64_t marks[MARKS], enum mark last)
{
	int64_t floor_ns = UNKNOWN, ceiling_ns = known(marks[last]) ? marks[last] : INT64_MAX;

	for (enum mark mark = 0; mark < MARKS; mark++) {
		if (!known(marks[mark]))
			continue;
		floor_ns = MAX(floor_ns, mark > last ? marks[mark] : MIN(marks[mark], ceiling_ns));
		marks[mark] = to_us(floor_ns);
	}
}

void split_place_marks(struct split *split, struct jobs *jobs)
{
	const struct request *request = split->request;
	int64_t *marks = split->marks;

	marks[ARRIVED] = request_start_ns(request);
	marks[RECEIVED] = request->received_ns;
	marks[READ] = request->read_ns;
	marks[SUBMITTED] = marks[STARTED] = marks[PREFILLED] = marks[SAMPLED] = UNKNOWN;
	marks[WRITTEN] = split->streamed ? request->written_ns : UNKNOWN;
	marks[TRANSMITTED] = split->streamed ? request->transmitted_ns : UNKNOWN;
	if (split->job)
		place_engine_marks(split, jobs);
	if (request_has_no_http(request)) {
		marks[ARRIVED] = marks[SUBMITTED];
		marks[READ] = UNKNOWN;
	}

	/* A reply that is not streamed shows no first token, so the engine's is used instead. */
	bool in_time = !known(request->left_ns) || marks[SAMPLED] <= request->left_ns;

	split->last = !split->streamed && in_time && split->record->outcome != OUTCOME_ERROR ?
			      SAMPLED :
			      WRITTEN;
	put_in_order(marks, split->last);
}
