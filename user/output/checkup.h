/* The output of ttft doctor: its checks, as text or as JSON. */
#pragma once

#include "output/output.h"
#include "probe/doctor/checkup.h"

static inline const char *verdict_name(enum verdict verdict)
{
	static const char *const names[VERDICTS] = {
		[VERDICT_OK] = "ok",
		[VERDICT_UNKNOWN] = "unknown",
		[VERDICT_WARN] = "warn",
		[VERDICT_FAIL] = "fail",
	};

	return names[verdict];
}

void table_checkup(const struct output *output, const struct checkup *checkup, const char *version);
void json_checkup(const struct output *output, const struct checkup *checkup, const char *version);
