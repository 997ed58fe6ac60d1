/* The output of ttft diff: what changed between two runs, as text or as JSON. */
#pragma once

#include "analysis/changes.h"
#include "output/conditions.h"

struct difference {
	struct changes changes;
	const struct run *runs[2];
	const struct summary *summaries[2];
	const struct model *models[2];
};

/* Two runs can differ in each of their conditions, and in two more ways. */
enum { MISMATCH_FAILURES = CONDITIONS, MISMATCH_GPU_TRACING, MISMATCHES };
#define MISMATCH_BYTES 256

/* Says how the runs differ in that respect. NULL if they do not differ enough to matter. */
const char *mismatch_text(char to[MISMATCH_BYTES], const struct difference *difference,
			  int mismatch);

/* A limit of the scheduler that differs between the runs. Its value may be UNKNOWN in one. */
struct changed_setting {
	const char *name;
	int64_t values[2];
	enum limit_source sources[2];
};

/* Returns how many there are. */
size_t settings_changed(const struct difference *difference,
			struct changed_setting changed[LIMITS]);

void table_difference(const struct output *output, const struct difference *difference);
void json_difference(const struct output *output, const struct difference *difference);
