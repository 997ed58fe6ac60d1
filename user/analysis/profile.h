/* Counts samples of the server's threads under the parts of TTFT in which they fell. */
#pragma once

#include "capture/event.h"
#include "timeline/record.h"

struct profile;

/* Takes any event. *profile stays NULL until the profiler's first event. */
void profile_take_event(struct profile **profile, const struct event *event);
/* These do nothing if `profile` is NULL. */
void profile_take_record(struct profile *profile, const struct record *record);
void profile_finish(struct profile *profile);
void profile_free(struct profile *profile);
