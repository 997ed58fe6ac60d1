/* What OpenTelemetry's conventions for generative AI call a request, in metrics and spans alike. */
#pragma once

#include "timeline/record.h"

/* gen_ai.operation.name: "chat" or "text_completion". */
const char *operation_of(const struct record *record);
/* Whether the outcome is an error.type. Those that only say what ttft missed are not. */
static inline bool is_failure(enum outcome outcome)
{
	return outcome == OUTCOME_ERROR || outcome == OUTCOME_ABANDONED;
}
