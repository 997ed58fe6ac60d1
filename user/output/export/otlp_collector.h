/* The way to an OpenTelemetry collector: its URL, the usual variables, and one POST at a time. */
#pragma once

#include "base/buffer.h"

#define TROUBLE_BYTES 128

struct collector;

struct delivery {
	bool is_accepted, may_retry;
	int64_t rejected;	     /* spans, of a batch that was accepted */
	int64_t retry_after_ns;	     /* or 0 */
	char trouble[TROUBLE_BYTES]; /* holds none of the URL, the headers or the reply */
};

/* NULL if it is not set, or is empty. */
const char *otel_variable(const char *name);

/* A POST is cut short once the clock passes *give_up_ns. Errors are as otlp_open()'s. */
int collector_open(const char *url, const char *version, const _Atomic int64_t *give_up_ns,
		   struct collector **collector);
void collector_close(struct collector *collector);
/* Its host and port, which are all that may be shown of it. */
const char *collector_name(const struct collector *collector);
struct delivery collector_post(struct collector *collector, const struct buffer *spans);
