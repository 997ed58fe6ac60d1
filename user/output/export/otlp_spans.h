/* Encodes records as the protobuf messages of opentelemetry.proto.collector.trace.v1. */
#pragma once

#include "base/buffer.h"
#include "timeline/timeline.h"

/* Appends a span for the request and one for each stretch of its waterfall. Returns how many. */
int64_t spans_append(struct buffer *spans, const struct record *record, const struct run *run);
/* Appends an attribute to a Resource. */
void spans_describe(struct buffer *resource, const char *key, const char *value);
/* Replaces `request` with an ExportTraceServiceRequest that holds the spans. */
void spans_wrap(struct buffer *request, const struct buffer *resource, const char *version,
		const struct buffer *spans);
/* The number of spans that an ExportTraceServiceResponse reports as rejected. */
int64_t spans_rejected(const struct buffer *response);
