/* Turns what is seen of front ends and of the host into holds. */
#pragma once

#include "timeline/jobs.h"

/* The front end read or wrote something for a request. Call it before the event is taken. */
void stalls_take_activity(struct jobs *jobs, struct front_end *front_end,
			  const struct event *event);
/* Takes an event from EVENT_OTHER_CALL on. */
void stalls_take(struct jobs *jobs, const struct event *event);
