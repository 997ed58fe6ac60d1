/* Totals a thread's time by frame, with and without requests in the server. */
#include "analysis/profile/habits.h"

/* Less time than this with no request shows nothing. */
#define LEAST_QUIET_NS (20 * NS_PER_MS)
#define NEARLY_ALL 0.75
/* A thread that spins while it waits for work has no idle sleep, however few other sleeps it has.
 */
#define LEAST_IDLE_SHARE 0.1

static void add(struct habit *to, struct habit more)
{
	to->ns += more.ns;
	to->blocked_ns += more.blocked_ns;
	to->quiet_ns += more.quiet_ns;
	to->quiet_blocked_ns += more.quiet_blocked_ns;
}

void habits_add(struct habits *habits, const struct spans *spans, struct thread_samples samples,
		int sign)
{
	for (const struct held_sample *sample = samples.first; sample < samples.past; sample++) {
		if (sample->activity == RUNNABLE || frame_waits_for_gil(sample->frame))
			continue;

		int64_t ns = sign * sample->length_ns;
		int64_t quiet_ns = sign * spans_quiet_ns(spans, sample->actor.server,
							 sample_start_ns(sample), sample->end_ns);
		bool is_blocked = sample->activity == BLOCKED;
		struct habit more = { ns, is_blocked ? ns : 0, quiet_ns,
				      is_blocked ? quiet_ns : 0 };

		add(&habits->whole, more);
		for (const struct frame *frame = sample->frame; frame; frame = frame->caller)
			add(&habits->by_frame[frame->id], more);
	}
}

static bool is_at_least(int64_t part_ns, double share, int64_t whole_ns)
{
	return part_ns > 0 && (double)part_ns >= share * (double)whole_ns;
}

bool habits_say_idle(const struct habits *habits, const struct frame *frame, int64_t doubted_ns)
{
	const struct habit *part = &habits->by_frame[frame->id], *whole = &habits->whole;

	if (whole->quiet_ns < LEAST_QUIET_NS)
		return is_at_least(part->blocked_ns - doubted_ns, NEARLY_ALL,
				   whole->blocked_ns - doubted_ns) &&
		       is_at_least(part->blocked_ns - doubted_ns, LEAST_IDLE_SHARE,
				   whole->ns - doubted_ns);
	return is_at_least(part->quiet_ns, NEARLY_ALL, whole->quiet_ns) ||
	       (is_at_least(part->quiet_blocked_ns, NEARLY_ALL, whole->quiet_blocked_ns) &&
		is_at_least(part->quiet_blocked_ns, LEAST_IDLE_SHARE, whole->quiet_ns));
}
