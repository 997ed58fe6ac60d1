/* Samples the server's threads, for --profile. What goes wrong becomes a note. */
#pragma once

#include "probe/discover/target.h"

struct profiler;

struct profiler *profiler_new(struct event_sink sink);
/* First waits for the samples up to the last poll, and sends them. Accepts NULL. */
void profiler_free(struct profiler *profiler);
/* After each scan. */
void profiler_follow(struct profiler *profiler, const struct target *target);
/* Sends the samples that have been unwound, and never waits. Call it every 20 ms or sooner. */
void profiler_poll(struct profiler *profiler, int64_t now_ns);
