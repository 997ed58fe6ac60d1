/*
 * Puts events from all CPUs and sources into time order. It holds them encoded, so a live run
 * sees exactly what a replay of its capture will.
 */
#pragma once

#include "capture/event.h"

/* Beyond this the oldest event is let go without waiting for a watermark. */
#define MAX_MERGED_EVENTS (256 * 1024)

struct merger;

struct merger *merger_new(struct event_sink output);
void merger_free(struct merger *merger);
/* Events of equal time keep the order in which they were given. */
struct event_sink merger_input(struct merger *merger);
/* Gives out all events up to that time, and then a watermark. */
void merger_release(struct merger *merger, int64_t until_ns);
