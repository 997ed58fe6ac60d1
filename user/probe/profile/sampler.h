/*
 * Opens perf events on a server's threads, and reads the ring that bpf/profile.bpf.c fills. New
 * threads and children inherit the events. Only ttft's descriptors keep the events open, so nothing
 * outlives ttft.
 */
#pragma once

#include "bpf/profile.h"
#include "probe/discover/target.h"

/* 99 samples a second, so as not to run in step with periodic work. */
#define SAMPLE_PERIOD_NS (10100 * NS_PER_US)

struct sampler;

/* The sample lasts only for the call. take returns false to leave the rest in the ring. */
struct sample_sink {
	bool (*take)(void *context, const struct sample *sample);
	void *context;
};

/* None of these functions logs an error. */
int sampler_start(struct sampler **sampler);
void sampler_free(struct sampler *sampler);
/* Opens events on the threads that have none. Continues after an error, and returns the last. */
int sampler_follow(struct sampler *sampler, const struct target *target);
bool sampler_has_threads(const struct sampler *sampler);

/* One thread may call the functions below while another calls sampler_follow(). */

/* Passes on the samples up to until_ns, and returns how many were lost since the last call. */
int64_t sampler_drain(struct sampler *sampler, int64_t until_ns, struct sample_sink sink);
/* Copies what the kernel's programs last noted of the thread. False if they do not know it. */
bool sampler_thread(const struct sampler *sampler, uint32_t thread, struct thread_state *state);
/* Has the process's samples include Python's frames from now on; or, with NULL, no longer. */
void sampler_set_python(const struct sampler *sampler, uint32_t pid,
			const struct python_runtime *runtime);
