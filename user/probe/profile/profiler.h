/*
 * Samples the stacks of a server's threads, for --profile. Failures become warning events.
 *
 * The sampler collects raw stacks, the unwinder turns them into frames on another thread, and the
 * profiler dates the events and says what each process does for the server. python.h tells how
 * Python's frames are read, and sleeps.h how the stacks of blocked threads are.
 */
#pragma once

#include "probe/discover/target.h"

struct profiler;

struct profiler *profiler_new(struct event_sink sink);
/* First waits for the samples up to the last poll, and sends them. Accepts NULL. */
void profiler_free(struct profiler *profiler);
/* Starts sampling the target's threads. Call it after each scan. */
void profiler_follow(struct profiler *profiler, const struct target *target);
/* Sends the samples that have been unwound, and never waits. Call it every 20 ms or sooner. */
void profiler_poll(struct profiler *profiler, int64_t now_ns);
