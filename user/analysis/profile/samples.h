/* A sample of one thread, as the profile holds it until it has been counted. */
#pragma once

#include "analysis/profile/spans.h"
#include "capture/stacks.h"

enum thread_activity { RUNNING, RUNNABLE, BLOCKED, ACTIVITIES };

/* One stack's time in each place. */
struct tally {
	int64_t thread; /* the thread, if ns counts time waiting for a CPU; else 0 */
	int64_t ns[PLACES];
	int64_t blocked_ns[PLACES]; /* but not idle: see habits.h */
};

struct held_sample {
	struct actor actor;
	int64_t end_ns, length_ns;
	const struct frame *frame; /* the innermost, which has a tally */
	int32_t thread;
	enum thread_activity activity;
};

/* Consecutive samples of one thread, in the order of their ends. */
struct thread_samples {
	const struct held_sample *first, *past;
};

static inline int64_t sample_start_ns(const struct held_sample *sample)
{
	return sample->end_ns - sample->length_ns;
}
