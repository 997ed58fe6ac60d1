/*
 * The thread that turns one server's raw stack samples into events.
 *
 * Reading the symbols of a large library can take a second. The parser waits for the privileged
 * helper in every tick, and meanwhile nobody drains the socket ring, so the helper's main thread
 * must not unwind. The parser cannot either, because it may not open the server's files.
 *
 * The two threads pass one batch of events back and forth, and only the thread that has the batch
 * touches it. A poll takes a finished batch and asks for the next; if the thread is still working,
 * the poll does nothing. A full batch ends early and leaves the remaining samples in the kernel's
 * ring, which counts those that do not fit. So memory is bounded, and no name or frame that a later
 * sample refers to is ever dropped.
 *
 * The helper forks to inject the GPU agent. That is safe beside this thread, which holds no lock of
 * its own, logs nothing and loads no library; glibc resets the malloc and stdio locks in a child.
 */
#pragma once

#include "capture/event.h"
#include "probe/profile/sampler.h"

/* A batch takes no more from the ring once it has this many. */
#define FULL_BATCH_EVENTS 8192

/* Works like sampler_drain(), and is called on the unwinder's thread. */
struct sample_source {
	int64_t (*drain)(void *context, int64_t until_ns, struct sample_sink sink);
	void *context;
	struct sampler *sampler; /* may be NULL if no sample has a stack; no sleep is then seen */
};

/*
 * Receives the events on the thread that polls: warnings, and EVENT_PROFILE_NAME, _FRAME, _SAMPLE,
 * _WAIT, _BLOCKED and _LOST. In a sample of any kind, time_ns is when it ended, age_ns is not set,
 * and parent_pid is the parent of the sampled process.
 */
struct unwound_sink {
	void (*take)(void *context, const struct event *event, int parent_pid);
	void *context;
};

struct unwinder;

/* Call cfi_load() first. Returns 0, or a negative errno if the thread cannot start. */
int unwinder_start(struct sample_source source, struct unwound_sink sink,
		   struct unwinder **unwinder);
/*
 * Delivers any finished batch and asks for the samples up to now_ns. Never waits. Returns the time
 * up to which every sample has been delivered.
 */
int64_t unwinder_poll(struct unwinder *unwinder, int64_t now_ns);
/* Waits until every sample up to until_ns is delivered, then ends the thread and frees it. */
void unwinder_finish(struct unwinder *unwinder, int64_t until_ns);
