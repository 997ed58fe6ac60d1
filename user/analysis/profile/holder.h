/*
 * Finds the stack that held a stall.
 *
 * In each thread, a candidate is a stack that the thread was in for a quarter of the stall, and
 * that is not idle (habits.h). It reaches as deep as most of that time agrees.
 *
 * Several threads can have one. While a worker is stuck, its scheduler waits for it, for just as
 * long. But the scheduler also waits there in every healthy step. So the candidate wins that fills
 * most of the stall and least of the rest of the trace. A thread that waits for the GIL comes last.
 */
#pragma once

#include "analysis/profile/habits.h"
#include "analysis/profile/stalls.h"

/* The time in one frame and its callees. */
struct frame_time {
	int64_t running_ns, blocked_ns;
};

/*
 * Gives the stall one thread's best candidate, if that is better than the one it has. in_frame is
 * room to work in, by frame id. It is all zeros before and after.
 */
void holder_search(struct stall *stall, struct thread_samples samples, const struct habits *habits,
		   struct frame_time *in_frame);
