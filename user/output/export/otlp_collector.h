/* The HTTP client for an OpenTelemetry collector. It reads the standard OTEL_ variables. */
#pragma once

#include "base/buffer.h"

#define PROBLEM_BYTES 128

struct collector;

struct delivery {
	bool is_accepted, may_retry;
	int64_t rejected;	     /* spans refused from an accepted batch */
	int64_t retry_after_ns;	     /* or 0 */
	char problem[PROBLEM_BYTES]; /* quotes no URL, header or reply */
};

/* A POST is aborted once the clock passes *give_up_ns. The errors are those of otlp_open(). */
int collector_open(const char *url, const char *version, const _Atomic int64_t *give_up_ns,
		   struct collector **collector);
void collector_close(struct collector *collector);
/* The collector's host and port. The rest of its URL may hold a secret, and is never shown. */
const char *collector_name(const struct collector *collector);
struct delivery collector_post(struct collector *collector, const struct buffer *spans);
