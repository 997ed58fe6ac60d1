/* Counts samples of the server's threads under the parts of TTFT in which they fell. */
#pragma once

#include "capture/event.h"
#include "timeline/record.h"

struct profile;

/* Takes any event. *profile stays NULL until the profiler's first event. */
void profile_take_event(struct profile **profile, const struct event *event);

/* The functions below do nothing if `profile` is NULL. */

/* Takes every record. One that the filters rejected only shows that the server was not idle. */
void profile_take_record(struct profile *profile, const struct record *record, bool is_counted);
/* Asks for the stack that held this request up. Call it before profile_take_record(). */
void profile_want_stack(struct profile *profile, const struct record *record);
void profile_finish(struct profile *profile);
void profile_free(struct profile *profile);
