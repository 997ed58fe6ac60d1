/*
 * Where one thread usually is, and so which of its stacks only wait for work.
 *
 * At any moment most of a server's threads are asleep, and their stacks explain nothing. No list of
 * function names could say which sleeps those are, so the trace does. A stack is idle if the thread
 * spends nearly all of its sleep there while the server has no request. If the server always had
 * one, it is idle if the thread spends nearly all of its sleep there at any time.
 */
#pragma once

#include "analysis/profile/samples.h"

struct habit {
	int64_t ns, blocked_ns;
	int64_t quiet_ns, quiet_blocked_ns; /* the same, while the server had no request */
};

struct habits {
	struct habit whole;
	struct habit *by_frame; /* by id. Each includes the frame's callees. Starts zeroed. */
};

/* Adds the thread's samples. A sign of -1 takes them out again, which leaves all zeros. */
void habits_add(struct habits *habits, const struct spans *spans, struct thread_samples samples,
		int sign);
/* doubted_ns of the sleep in that frame is no evidence, since it may be a stall. */
bool habits_say_idle(const struct habits *habits, const struct frame *frame, int64_t doubted_ns);

static inline bool frame_waits_for_gil(const struct frame *frame)
{
	return !frame->name->file && !strcmp(frame->name->text, GIL_FRAME);
}
