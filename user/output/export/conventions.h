/* OpenTelemetry's conventions for generative AI, which the metrics and the spans share. */
#pragma once

#include "timeline/record.h"

/* gen_ai.operation.name: "chat" or "text_completion". */
const char *operation_of(const struct record *record);
/* Whether the outcome gets an error.type. Outcomes that only mean ttft missed something do not. */
static inline bool is_failure(enum outcome outcome)
{
	return outcome == OUTCOME_ERROR || outcome == OUTCOME_ABANDONED;
}
