/* Totals one thread's time by frame within a stall, and rates the frames that have most of it. */
#include "analysis/profile/holder.h"

#include "timeline/history/intervals.h"

#define LEAST_ONE_IN 4
/* Added to each usual share, so that of two stacks that are never seen otherwise the longer wins.
 */
#define LEAST_USUAL_SHARE 0.001
/* Other things being equal, a main thread and a Python stack tell the most. */
#define SIDE_THREAD_DOUBT 1.5
#define NATIVE_DOUBT 2
#define GIL_DOUBT 1e6
/* This much of a stall can lie outside its span, or be misdated by sampling. */
#define EDGE_NS (40 * NS_PER_MS)

struct search {
	struct stall *stall;
	const struct held_sample *sample; /* any of the thread's */
	const struct habits *habits;
	struct frame_time *in_frame;
	struct buffer seen; /* const struct frame *: each that has time */
	int64_t seen_ns;
	/* A wait for a CPU has no stack, so it is shared among the stacks that are not idle. */
	double runnable_ratio;
	double least_ns;
};

static const struct held_sample *first_after(struct thread_samples samples, int64_t time_ns)
{
	while (samples.first < samples.past) {
		const struct held_sample *middle =
			samples.first + (samples.past - samples.first) / 2;

		if (middle->end_ns <= time_ns)
			samples.first = middle + 1;
		else
			samples.past = middle;
	}
	return samples.first;
}

static void add_stack(struct search *search, const struct held_sample *sample, int64_t ns)
{
	for (const struct frame *frame = sample->frame; frame; frame = frame->caller) {
		struct frame_time *time = &search->in_frame[frame->id];

		if (!time->running_ns && !time->blocked_ns)
			buffer_append(&search->seen, &frame, sizeof(void *));
		*(sample->activity == BLOCKED ? &time->blocked_ns : &time->running_ns) += ns;
	}
}

static void add_samples(struct search *search, struct thread_samples samples)
{
	const struct stall *stall = search->stall;
	int64_t total_ns[ACTIVITIES] = {}, busy_ns = 0;

	for (const struct held_sample *sample = first_after(samples, stall->from_ns);
	     sample < samples.past && sample_start_ns(sample) < stall->until_ns; sample++) {
		int64_t ns = overlap_ns(sample_start_ns(sample), sample->end_ns, stall->from_ns,
					stall->until_ns);

		total_ns[sample->activity] += ns;
		if (ns <= 0 || sample->activity == RUNNABLE ||
		    (sample->activity == BLOCKED &&
		     habits_say_idle(search->habits, sample->frame, ns)))
			continue;
		add_stack(search, sample, ns);
		busy_ns += ns;
	}
	search->seen_ns = total_ns[RUNNING] + total_ns[BLOCKED];
	if (busy_ns > 0)
		search->runnable_ratio = (double)total_ns[RUNNABLE] / (double)busy_ns;
}

static double held_ns(const struct search *search, struct frame_time time)
{
	return (double)(time.running_ns + time.blocked_ns) * (1 + search->runnable_ratio);
}

static double frame_ns(const struct search *search, const struct frame *frame)
{
	return held_ns(search, search->in_frame[frame->id]);
}

/* A Python function has a frame for each of its lines. */
static bool is_same_call(const struct frame *a, const struct frame *b)
{
	return a == b ||
	       (a->caller == b->caller && a->name->file && b->name->file &&
		!strcmp(a->name->text, b->name->text) && !strcmp(a->name->file, b->name->file));
}

struct call_time {
	struct frame_time in_stall;
	int64_t in_trace_ns;
	const struct frame *top_line;
};

static struct call_time time_of_call(const struct search *search, const struct buffer *frames,
				     const struct frame *call)
{
	struct call_time total = { .top_line = call };

	FOR_EACH_ITEM (const struct frame *const, frame, frames) {
		if (!is_same_call(*frame, call))
			continue;
		total.in_stall.running_ns += search->in_frame[(*frame)->id].running_ns;
		total.in_stall.blocked_ns += search->in_frame[(*frame)->id].blocked_ns;
		total.in_trace_ns += search->habits->by_frame[(*frame)->id].ns;
		if (frame_ns(search, *frame) > frame_ns(search, total.top_line))
			total.top_line = *frame;
	}
	return total;
}

static bool goes_deeper(const struct search *search, const struct buffer *frames,
			const struct frame *caller, double caller_ns)
{
	FOR_EACH_ITEM (const struct frame *const, frame, frames)
		if ((*frame)->caller == caller &&
		    held_ns(search, time_of_call(search, frames, *frame).in_stall) >=
			    MAX(search->least_ns, caller_ns / 2))
			return true;
	return false;
}

/*
 * Waits for a CPU do not count here. A thread that spins with sched_yield() on a busy host can have
 * one sample in the whole stall, and wherever that falls would look both long and rare.
 */
static double doubt_of(const struct search *search, const struct call_time *call)
{
	const struct stall *stall = search->stall;
	int64_t seen_ns = call->in_stall.running_ns + call->in_stall.blocked_ns;
	int64_t elsewhere_ns = call->in_trace_ns - seen_ns;
	double share = MIN((double)seen_ns / (double)(stall->until_ns - stall->from_ns), 1);
	double usual_share = (double)MAX(elsewhere_ns - EDGE_NS, 0) /
			     (double)MAX(search->habits->whole.ns - search->seen_ns, 1);

	return (MIN(usual_share, 1) + LEAST_USUAL_SHARE) / (share * share) *
	       (search->sample->thread == search->sample->actor.pid ? 1 : SIDE_THREAD_DOUBT) *
	       (frame_in_python(call->top_line) ? 1 : NATIVE_DOUBT) *
	       (frame_waits_for_gil(call->top_line) ? GIL_DOUBT : 1);
}

/* Sampled times are estimates, so they can add up to more than the stall. They then shrink alike.
 */
static void set_times(struct stall *stall, struct frame_time time, double all_ns)
{
	double scale = MIN((double)(stall->until_ns - stall->from_ns) / all_ns, 1);

	stall->ns[RUNNING] = (int64_t)((double)time.running_ns * scale);
	stall->ns[BLOCKED] = (int64_t)((double)time.blocked_ns * scale);
	stall->ns[RUNNABLE] =
		(int64_t)((all_ns - (double)(time.running_ns + time.blocked_ns)) * scale);
}

static void offer(const struct search *search, const struct buffer *frames,
		  const struct frame *frame)
{
	struct stall *stall = search->stall;
	struct call_time call = time_of_call(search, frames, frame);
	double ns = held_ns(search, call.in_stall), doubt = doubt_of(search, &call);

	if (call.top_line != frame || ns < search->least_ns ||
	    (stall->frame && doubt >= stall->doubt) ||
	    habits_say_idle(search->habits, frame, search->in_frame[frame->id].blocked_ns) ||
	    goes_deeper(search, frames, frame, ns))
		return;
	stall->frame = frame;
	stall->pid = search->sample->actor.pid;
	stall->thread = search->sample->thread;
	stall->doubt = doubt;
	set_times(stall, call.in_stall, ns);
}

void holder_search(struct stall *stall, struct thread_samples samples, const struct habits *habits,
		   struct frame_time *in_frame)
{
	struct search search = { stall, samples.first, habits, in_frame,
				 .least_ns = (double)(stall->until_ns - stall->from_ns) /
					     LEAST_ONE_IN };
	struct buffer callees = {}; /* of the few frames that have enough time */

	add_samples(&search, samples);
	FOR_EACH_ITEM (const struct frame *const, frame, &search.seen)
		if ((*frame)->depth >= FIRST_CALL_DEPTH &&
		    frame_ns(&search, (*frame)->caller) >= search.least_ns)
			buffer_append(&callees, frame, sizeof(void *));
	FOR_EACH_ITEM (const struct frame *const, frame, &callees)
		offer(&search, &callees, *frame);
	FOR_EACH_ITEM (const struct frame *const, frame, &search.seen)
		in_frame[(*frame)->id] = (struct frame_time){};
	buffer_free(&search.seen);
	buffer_free(&callees);
}
