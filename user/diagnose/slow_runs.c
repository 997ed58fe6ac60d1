/* Weighs the evidence on each run of slow steps, and shares its cost out. */
#include "diagnose/slow_runs.h"

#include "diagnose/pace.h"
#include "diagnose/waiting.h"

#define UNEXPLAINED_TIMES 3
/* These are paid for once, with the prompt. */
#define EXTRAS_OF_PREFILL (1 << EXTRA_MEDIA | 1 << EXTRA_PROMPT_LOGPROBS)
/* A job ended with a run if it did so within this many steps. */
#define EDGE_STEPS 1.5
#define SIBLING_STEPS 3
/* A job's times and its steps' differ by up to this. */
#define SAME_TIME_NS (3 * NS_PER_MS)
/* The queue behind a run is followed through this many jobs, and until it is this short. */
#define MOST_JOBS_BEHIND 1024
#define LEAST_BACKLOG_NS (10 * NS_PER_MS)

static bool is_on_rank(const struct jobs *jobs, const struct interval *job, int64_t rank)
{
	return work_rank(jobs, job->place) == rank;
}

/* Returns the cause if a compiler or the CPU limit explains the run. */
static enum cause find_host_cause(const struct jobs *jobs, struct slow_delay *delay)
{
	const struct interval *run = &delay->run;
	double throttled_ns = 0;
	int64_t compiled_ns = 0;

	FOR_EACH_INTERVAL (other, &jobs->stalls, run->from_ns, run->until_ns) {
		int64_t ns =
			overlap_ns(run->from_ns, run->until_ns, other->from_ns, other->until_ns);

		delay->culprit = other;
		if (other->kind == INTERVAL_COMPILER && run->slow.steps < LONG_RUN_STEPS &&
		    (compiled_ns += ns) >= run->slow.busy_ns / COMPILER_ONE_IN)
			return CAUSE_COMPILING;
		if (other->kind == INTERVAL_THROTTLE &&
		    (throttled_ns += other->throttle.share * (double)ns) >=
			    (double)run->slow.excess_ns / 2)
			return CAUSE_THROTTLED;
	}
	delay->culprit = NULL;
	return CAUSE_NONE;
}

/* Under async scheduling, a job's launch holds up the step before its own. */
static bool started_in(const struct interval *job, const struct interval *run)
{
	return overlap_ns(run->from_ns, run->until_ns + NS_PER_MS, job->from_ns, job->until_ns) > 0;
}

static const struct interval *find_adapter_job(const struct jobs *jobs, const struct interval *run)
{
	FOR_EACH_INTERVAL (job, &jobs->job_intervals, run->from_ns, run->until_ns + NS_PER_MS)
		if (is_on_rank(jobs, job, run->place) && job->job.adapter_key &&
		    started_in(job, run))
			return job;
	return NULL;
}

static bool is_near(int64_t time_ns, int64_t edge_ns, int64_t before_ns, int64_t after_ns)
{
	return time_ns >= edge_ns - before_ns && time_ns <= edge_ns + after_ns;
}

static bool is_at_start(const struct jobs *jobs, int64_t time_ns, const struct interval *run)
{
	return is_near(time_ns, run->from_ns, SAME_TIME_NS, SAME_TIME_NS) ||
	       (!steps_are_sync(work_steps(jobs)) &&
		is_near(time_ns, run->slow.first_end_ns, SAME_TIME_NS, SAME_TIME_NS));
}

/* The jobs of one request can start a few steps apart, and so end that far apart. */
static int64_t request_ended_ns(const struct jobs *jobs, const struct interval *job,
				int64_t step_ns)
{
	int64_t ended_ns = job->job.ended_ns;

	FOR_EACH_INTERVAL (other, &jobs->job_intervals, job->from_ns,
			   job->until_ns + SIBLING_STEPS * step_ns)
		if (other->job.group == job->job.group)
			ended_ns = MAX(ended_ns, other->job.ended_ns);
	return ended_ns;
}

static bool lasted_as_long(const struct jobs *jobs, const struct interval *job,
			   const struct interval *run)
{
	int64_t slow_ns =
		(int64_t)(EDGE_STEPS * (double)run->slow.busy_ns / (double)run->slow.steps);
	int64_t usual_ns =
		(int64_t)(EDGE_STEPS * (double)run->slow.cost_ns / (double)run->slow.steps);
	int64_t after_ns = run->slow.unsure_until_ns - run->until_ns + usual_ns;

	if (!is_at_start(jobs, job->from_ns, run) && !is_at_start(jobs, job->until_ns, run))
		return false;

	int64_t ended_ns = request_ended_ns(jobs, job, slow_ns);

	return is_near(ended_ns, run->until_ns, slow_ns, after_ns) ||
	       is_near(job->until_ns, run->until_ns, slow_ns, after_ns) ||
	       (run->slow.goes_on && ended_ns > run->until_ns);
}

/* Returns how many requests fit the run. The culprit is set only if one does. */
static int count_costly_requests(const struct jobs *jobs, struct slow_delay *delay)
{
	const struct interval *run = &delay->run, *last = NULL;
	int count = 0;

	FOR_EACH_INTERVAL (job, &jobs->job_intervals, run->from_ns - SAME_TIME_NS,
			   run->slow.first_end_ns + SAME_TIME_NS) {
		bool fits = run->slow.steps < LONG_RUN_STEPS ?
				    job->job.extras & EXTRAS_OF_PREFILL && started_in(job, run) :
				    lasted_as_long(jobs, job, run);

		if (!fits || !is_on_rank(jobs, job, run->place))
			continue;
		count += !last || last->job.group != job->job.group;
		last = job;
	}
	delay->culprit = count == 1 ? last : NULL;
	return count;
}

static enum cause find_cause(const struct jobs *jobs, struct slow_delay *delay)
{
	const struct interval *run = &delay->run;
	enum cause cause = run->slow.waited_on_calls ? CAUSE_IO : find_host_cause(jobs, delay);

	if (cause)
		return cause;
	if (run->slow.was_idle || run->slow.is_in_flight)
		return CAUSE_ENGINE_STALL;
	if (run->slow.changes_adapter) {
		delay->culprit = find_adapter_job(jobs, run);
		return CAUSE_MODEL_LOADING;
	}
	if (count_costly_requests(jobs, delay))
		return CAUSE_COSTLY_REQUEST;
	return run->slow.steps < LONG_RUN_STEPS ||
			       run->slow.excess_ns >= (UNEXPLAINED_TIMES - 1) * run->slow.cost_ns ?
		       CAUSE_ENGINE_STALL :
		       CAUSE_NONE;
}

/* The part of the run's excess that lies between these times. */
static int64_t excess_within(const struct interval *run, int64_t from_ns, int64_t until_ns)
{
	int64_t ns = overlap_ns(run->from_ns, run->until_ns, from_ns, until_ns);

	return (int64_t)((double)run->slow.excess_ns *
			 MIN((double)ns / (double)MAX(run->slow.busy_ns, 1), 1));
}

/* Takes a buffer of runs, and frees it. */
static struct buffer delays_of(const struct jobs *jobs, struct buffer runs, int64_t from_ns,
			       int64_t until_ns)
{
	struct buffer delays = {};

	FOR_EACH_ITEM (const struct interval, run, &runs) {
		struct slow_delay delay = { *run, .ns = excess_within(run, from_ns, until_ns) };

		if ((delay.cause = find_cause(jobs, &delay)))
			buffer_append(&delays, &delay, sizeof(delay));
	}
	buffer_free(&runs);
	return delays;
}

static struct buffer runs_between(const struct record *record, int64_t from_ns, int64_t until_ns)
{
	const struct request_context *context = record->context;

	if (!known(from_ns) || !known(until_ns) || context_has_foreign_clock(context))
		return (struct buffer){};
	return pace_slow_runs(record->pace, context->jobs, work_rank(context->jobs, context->rank),
			      from_ns, until_ns, context->front_end_active_ns);
}

struct buffer slow_delays_between(const struct record *record, int64_t from_ns, int64_t until_ns)
{
	return delays_of(record->context->jobs, runs_between(record, from_ns, until_ns), from_ns,
			 until_ns);
}

/* The jobs that started before the request, from the latest back. */
struct jobs_ahead {
	const struct request_context *context;
	int64_t index, oldest_index;
	int64_t least_wait_ns; /* of the request, and of the jobs that have been passed */
};

/* Passes the jobs that started after that time. Returns false if they are too many. */
static bool pass_jobs_after(struct jobs_ahead *ahead, int64_t time_ns)
{
	const struct request_context *context = ahead->context;

	for (const struct interval *job;
	     (job = interval_log_at(&context->jobs->job_intervals, ahead->index)) &&
	     job->until_ns > time_ns && ahead->least_wait_ns >= LEAST_BACKLOG_NS;
	     ahead->index--) {
		if (ahead->index < ahead->oldest_index)
			return false;
		if (job->place == context->rank && job->from_ns >= time_ns &&
		    job->job.submitted_ns < context->marks[SUBMITTED])
			ahead->least_wait_ns =
				MIN(ahead->least_wait_ns, job->from_ns - job->job.submitted_ns);
	}
	return ahead->least_wait_ns >= LEAST_BACKLOG_NS;
}

static bool waited_behind_jobs(const struct request_context *context)
{
	FOR_EACH_RUNNING (job, &context->jobs->job_intervals, context->marks[SUBMITTED],
			  context->marks[STARTED])
		if (job->place == context->rank &&
		    context_waited_ns(context, job->from_ns, job->job.ended_ns) > NS_PER_MS)
			return true;
	return false;
}

static struct jobs_ahead jobs_ahead_of(const struct request_context *context)
{
	int64_t index = interval_log_first_from(&context->jobs->job_intervals,
						context->marks[SAMPLED] + 1) -
			1;

	return (struct jobs_ahead){ context, index, index - MOST_JOBS_BEHIND,
				    context_waited_ns(context, 0, INT64_MAX) };
}

/* The delays are in the order of their runs, the latest first. */
static void add_backlog(struct jobs_ahead *ahead, struct buffer *delays)
{
	const int64_t *marks = ahead->context->marks;

	FOR_EACH_ITEM (const struct slow_delay, delay, delays)
		ahead->least_wait_ns -=
			excess_within(&delay->run, marks[SUBMITTED], marks[STARTED]);
	FOR_EACH_ITEM (struct slow_delay, delay, delays) {
		int64_t earlier_ns = excess_within(&delay->run, 0, marks[SUBMITTED]);

		if (!earlier_ns)
			continue;
		if (!pass_jobs_after(ahead, delay->run.until_ns))
			return;
		delay->backlog_ns = MIN(earlier_ns, ahead->least_wait_ns);
		delay->ns += delay->backlog_ns;
		ahead->least_wait_ns -= delay->backlog_ns;
	}
}

/* When the queue ahead of the request had last drained. No earlier run delayed the request. */
static int64_t drained_ns(struct jobs_ahead ahead)
{
	const struct request_context *context = ahead.context;
	bool is_from_first_job = pass_jobs_after(&ahead, 0);
	const struct interval *job =
		interval_log_at(&context->jobs->job_intervals, ahead.index + 1);

	if (is_from_first_job)
		return 0;
	return job ? MIN(job->from_ns, context->marks[SUBMITTED]) : context->marks[SUBMITTED];
}

struct buffer slow_delays_of_wait(const struct record *record)
{
	const struct request_context *context = record->context;
	const int64_t *marks = context->marks;

	if (!known(marks[STARTED]) || !record->pace->slow_runs.count ||
	    !waited_behind_jobs(context))
		return slow_delays_between(record, marks[SUBMITTED], marks[SAMPLED]);

	struct jobs_ahead ahead = jobs_ahead_of(context);
	struct buffer delays =
		delays_of(context->jobs, runs_between(record, drained_ns(ahead), marks[SAMPLED]),
			  marks[SUBMITTED], marks[SAMPLED]);

	add_backlog(&ahead, &delays);
	return delays;
}

struct slow_totals slow_totals_of(const struct buffer *delays)
{
	struct slow_totals totals = {};

	FOR_EACH_ITEM (const struct slow_delay, delay, delays) {
		const struct slow_delay **worst = &totals.worst[delay->cause];

		totals.ns[delay->cause] += delay->ns;
		if (delay->ns > (*worst ? (*worst)->ns : 0))
			*worst = delay;
	}
	return totals;
}
