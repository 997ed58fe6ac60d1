/*
 * Puts the events of all CPUs and sources into time order.
 *
 * Events reach the merger slightly out of order: probes run on many CPUs, and some events are dated
 * earlier than they are found. So the merger holds them. The session calls merger_release() with a
 * time a little in the past, before which it expects no more events. The merger gives out every
 * event up to that time, in order, and then an EVENT_WATERMARK with that time.
 *
 * A watermark tells the later stages that nothing older is still to come, so they can finish
 * requests without a clock of their own. An event that does come later is not dropped: it goes out
 * at the next release. Watermarks are written to the capture, and events are held in the capture's
 * encoding, so a replay sees exactly what the live run saw.
 */
#pragma once

#include "capture/event.h"

/* Past this many held events, the oldest is given out without waiting for a release. */
#define MAX_MERGED_EVENTS (256 * 1024)

struct merger;

struct merger *merger_new(struct event_sink output);
void merger_free(struct merger *merger);
/* Events of equal time keep the order in which they were given. */
struct event_sink merger_input(struct merger *merger);
/* Gives out all events up to until_ns, and then a watermark. While idle, watermarks are fewer. */
void merger_release(struct merger *merger, int64_t until_ns);
