/* What /proc shows of one thread. None of these functions stops or wakes the thread. */
#pragma once

#include "base/base.h"
#include "bpf/profile.h"

struct thread_times {
	int64_t ran_ns;
	uint64_t waited_ns; /* on a run queue */
	uint64_t runs;	    /* how often it has been given a CPU */
};

/* These two return false if the thread has gone. */
bool thread_read_times(uint32_t pid, uint32_t thread, struct thread_times *times);
/* Makes the sample by which the kernel's programs would announce the thread. */
bool thread_describe(uint32_t pid, uint32_t thread, struct sample *sample);
/*
 * Fills in the state as the kernel's programs would, given its pid. A sleep is dated now, and has
 * no frame pointer, which /proc does not show.
 */
void thread_read_state(uint32_t thread, struct thread_state *state);
