/* What ttft whatif does, once its options have been read. */
#pragma once

#include "session/exit_code.h"
#include "session/options.h"

#define MAX_CHANGED_SETTINGS 16

struct change_request {
	size_t setting_count;
	struct {
		const char *name; /* as the user wrote it */
		int64_t value;
	} settings[MAX_CHANGED_SETTINGS];
	double load;	  /* 0 if not given */
	int32_t replicas; /* likewise */
};

/* Errors are logged. */
enum exit_code predict_change(const struct options *options, const struct change_request *request);
