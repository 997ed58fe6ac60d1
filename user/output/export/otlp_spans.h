/* Records as the protobuf messages of opentelemetry.proto.collector.trace.v1. */
#pragma once

#include "base/buffer.h"
#include "timeline/timeline.h"

/* Appends the spans of a request, and gives their number. */
int64_t spans_append(struct buffer *spans, const struct record *record, const struct run *run);
/* Appends an attribute to a Resource. */
void spans_describe(struct buffer *resource, const char *key, const char *value);
/* Makes an ExportTraceServiceRequest. */
void spans_wrap(struct buffer *request, const struct buffer *resource, const char *version,
		const struct buffer *spans);
/* How many an ExportTraceServiceResponse says were rejected. */
int64_t spans_rejected(const struct buffer *response);
