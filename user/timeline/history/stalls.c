/* Turns what is seen of front ends and of the host into intervals. */
#include "timeline/history/stalls.h"

#include "base/text.h"
#include "timeline/request_context.h"

#define MIN_SILENCE_NS (50 * NS_PER_MS)
/* An event loop may do other things for this long between taking up a task and blocking on it. */
#define LOOP_TURN_NS (25 * NS_PER_MS)

/* A server that had gone to sleep loads its model before it submits the request that woke it. */
static void take_load(struct jobs *jobs, const struct event *event)
{
	struct front_end *front_end = front_ends_get(&jobs->front_ends, event->pid);

	if (!front_end || !front_end->cohorts.unsubmitted)
		return;

	struct reload *reload = &front_end->activity.reload;

	if (!reload->from_ns || reload->until_ns)
		*reload = (struct reload){ event->time_ns };
}

static void follow_reload(struct front_end *front_end, const struct event *event)
{
	struct reload *reload = &front_end->activity.reload;

	if (!reload->from_ns || reload->until_ns)
		return;
	if (event->kind == EVENT_SUBMIT)
		reload->until_ns = event->time_ns;
	else if (!front_end->cohorts.unsubmitted)
		reload->from_ns = 0;
}

void stalls_find_reload(const struct front_end *front_end, struct request_context *context)
{
	const struct reload *reload = &front_end->activity.reload;

	context->loading =
		(struct loading){ LOADED_ON_WAKING, reload->from_ns,
				  context_overlap_ns(context, READ, SUBMITTED, reload->from_ns,
						     reload->until_ns) };
}

void stalls_take_activity(struct jobs *jobs, struct front_end *front_end, const struct event *event)
{
	struct activity *activity = &front_end->activity;
	int64_t now_ns = event->time_ns, since_ns = activity->active_ns;

	follow_reload(front_end, event);
	if (!front_end->cohorts.unsubmitted)
		activity->largest_read.read_ns = 0;
	if (now_ns - since_ns >= MIN_SILENCE_NS) {
		struct interval interval = { INTERVAL_SILENCE, since_ns, now_ns, front_end->pid,
					     .silence = { UNKNOWN } };

		if (activity->largest_read.read_ns &&
		    since_ns - activity->largest_read.read_ns <= LOOP_TURN_NS) {
			interval.silence.since_ns = since_ns;
			interval.silence.exchange = activity->largest_read.exchange;
			interval.silence.bytes = activity->largest_read.bytes;
		}
		activity->last_silence = interval_log_add(&jobs->stalls, interval);
	}
	activity->active_ns = MAX(since_ns, now_ns);
	if (event->kind == EVENT_READ && (now_ns - activity->largest_read.read_ns > LOOP_TURN_NS ||
					  event->read.bytes > activity->largest_read.bytes)) {
		activity->largest_read.read_ns = now_ns;
		activity->largest_read.exchange = event->exchange;
		activity->largest_read.bytes = event->read.bytes;
	}
}

/*
 * Blames the front end's last silence on a slow call to another endpoint, if the two coincide. A
 * call that only waited, as an embedding does, begins long before the silence or ends long after.
 */
static void take_call(struct jobs *jobs, const struct event *event)
{
	struct front_end *front_end = front_ends_get(&jobs->front_ends, event->pid);
	int64_t since_ns = event->stall.since_ns;

	if (!front_end || !known(since_ns))
		return;
	stalls_take_activity(jobs, front_end, event);

	struct interval *interval =
		interval_log_at(&jobs->stalls, front_end->activity.last_silence);

	if (!interval || event->time_ns - interval->until_ns > LOOP_TURN_NS ||
	    interval->from_ns - since_ns > LOOP_TURN_NS ||
	    interval->until_ns - since_ns < MIN_SILENCE_NS ||
	    (known(interval->silence.since_ns) && since_ns <= interval->silence.since_ns))
		return;
	interval->silence.since_ns = since_ns;
	interval->silence.exchange = 0;
	text_for_terminal(interval->silence.call, INTERVAL_NAME_BYTES,
			  event->stall.name ?: "another path");
}

/*
 * The kernel sums throttled time over CPUs, so it must be divided by their number. If k CPUs were
 * stopped in a period, together they ran for the quota and were stopped for the rest. So k * period
 * = quota + throttled time.
 */
static void take_throttled(struct jobs *jobs, const struct event *event)
{
	const typeof(event->throttled) *seen = &event->throttled;

	if (!known(seen->since_ns) || seen->since_ns >= event->time_ns || seen->throttled_ns <= 0 ||
	    seen->quota_ns <= 0 || seen->period_ns <= 0)
		return;

	double periods = (double)MAX(seen->periods, 1), throttled_ns = (double)seen->throttled_ns;
	double cpus = (throttled_ns / periods + (double)seen->quota_ns) / (double)seen->period_ns;
	double stopped_ns = throttled_ns / MAX(cpus, 1);
	/* Throttled time is counted when it ends, so it can have begun before the last reading. */
	int64_t from_ns = seen->since_ns - seen->period_ns / 2,
		until_ns = event->time_ns - seen->period_ns / 2;

	interval_log_add(
		&jobs->stalls,
		(struct interval){ INTERVAL_THROTTLE, from_ns, until_ns,
				   .throttle = { MIN(stopped_ns / (double)(until_ns - from_ns), 1),
						 seen->quota_ns, seen->period_ns } });
}

void stalls_add_preemption(struct jobs *jobs, int64_t rank, int64_t time_ns)
{
	interval_log_add(&jobs->stalls,
			 (struct interval){ INTERVAL_PREEMPTION, time_ns, time_ns, rank });
}

void stalls_take(struct jobs *jobs, const struct event *event)
{
	if (event->kind == EVENT_OTHER_CALL) {
		take_call(jobs, event);
	} else if (event->kind == EVENT_MODEL_LOADS) {
		take_load(jobs, event);
	} else if (event->kind == EVENT_THROTTLED) {
		take_throttled(jobs, event);
	} else if (event->kind == EVENT_COMPILER && known(event->stall.since_ns)) {
		struct interval interval = { INTERVAL_COMPILER, event->stall.since_ns,
					     event->time_ns };

		text_for_terminal(interval.compiler, INTERVAL_NAME_BYTES,
				  event->stall.name ?: "a compiler");
		interval_log_add(&jobs->stalls, interval);
	}
}
