/*
 * Gets the stacks of blocked threads.
 *
 * Nobody knows how long a sleep will be when it begins, and copying a stack at each one would slow
 * the server. So the kernel notes only the registers. About every 20 ms, ttft looks at the threads
 * that have been active, and reads the stacks of those that are asleep. A stack is kept only if the
 * scheduler says that the thread has not run since it went to sleep, so it cannot be torn.
 *
 * The first LONG_SLEEP_NS of each sleep are sampled: a thread that is found in them counts for the
 * time since the look before. Thus many short sleeps add up rightly. The rest of a longer sleep is
 * measured, since the kernel reports when it ends. Until then the thread is looked at only every
 * few seconds, so idle threads cost next to nothing.
 */
#pragma once

#include "probe/profile/spaces.h"

#define MAX_STACKS_PER_LOOK 64

struct sleep_sink {
	/* Unwinds the stack, and returns the id of its innermost frame. */
	int64_t (*unwind)(void *context, const struct stack_sample *sample);
	/* The thread slept in that frame for sample->length_ns, until sample->time_ns. */
	void (*take)(void *context, const struct sample *sample, int64_t frame);
	void *context;
};

struct sleeps;

struct sleeps *sleeps_new(struct spaces *spaces, struct sleep_sink sink);
void sleeps_free(struct sleeps *sleeps);
/* Takes each sample from the kernel. */
void sleeps_take(struct sleeps *sleeps, const struct sample *sample);
/* Call it about every 20 ms, when the kernel's samples have been taken. */
void sleeps_look(struct sleeps *sleeps);
/* Sends the sleeps that are still going on, as far as until_ns. */
void sleeps_finish(struct sleeps *sleeps, int64_t until_ns);
/* Call it when the ids of frames restart. */
void sleeps_forget_frames(struct sleeps *sleeps);
