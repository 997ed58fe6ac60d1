/* Queues spans, and sends them from a thread of its own, so that no collector can hold up the
 * trace. */
#pragma once

#include "timeline/timeline.h"

struct otlp;

struct span_counts {
	int64_t sent, dropped;
};

/* Errors are logged. -EDESTADDRREQ says that the URL, or an OTEL_ variable, is not one. */
int otlp_open(const char *url, const char *version, struct otlp **otlp);
/* Starts the thread. */
int otlp_start(struct otlp *otlp);
void otlp_take(struct otlp *otlp, const struct record *record, const struct run *run);
/* Warns of new trouble, at most once a minute. */
struct span_counts otlp_poll(struct otlp *otlp);
/* Sends what it can in a couple of seconds, and says how many spans were sent and dropped. */
void otlp_stop(struct otlp *otlp);
