/*
 * Exports records as OTLP spans. They are queued in batches and sent from a separate thread, so a
 * slow collector cannot stall the trace. When the queue is full, new spans are dropped and counted.
 */
#pragma once

#include "timeline/timeline.h"

struct otlp;

struct span_counts {
	int64_t sent, dropped;
};

/*
 * With a NULL url, the OTEL_ variables give it. Errors are logged. -EDESTADDRREQ means that the URL
 * or a variable is malformed.
 */
int otlp_open(const char *url, const char *version, struct otlp **otlp);
/* Starts the sending thread. */
int otlp_start(struct otlp *otlp);
void otlp_take(struct otlp *otlp, const struct record *record, const struct run *run);
/* Returns the counts so far. Logs any new problem, at most once a minute. */
struct span_counts otlp_poll(struct otlp *otlp);
/* Keeps sending for up to two seconds, logs the final counts, and frees everything. */
void otlp_stop(struct otlp *otlp);
