/* Samples of the server's threads, tied to the components in which they fell. */
#pragma once

#include "capture/event.h"
#include "timeline/record.h"

struct profile;

/* Takes any event. *profile is NULL until one of them is the profiler's. */
void profile_take_event(struct profile **profile, const struct event *event);
/* These take NULL. */
void profile_take_record(struct profile *profile, const struct record *record);
void profile_finish(struct profile *profile);
void profile_free(struct profile *profile);
