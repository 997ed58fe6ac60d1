/* Prefill and decode servers together, and what a run's figures leave out. */
#pragma once

#include "output/output.h"

#define MAX_CAVEATS (4 + UNSPLIT_REASONS)
#define CAVEAT_BYTES 160

/* Each is a sentence that fits a line. Returns how many. */
size_t caveats_tell(const struct summary *summary, char caveats[MAX_CAVEATS][CAVEAT_BYTES]);

/* Such as "prefill: queue". */
const char *leg_label(enum leg leg);
void table_handovers(const struct output *output, const struct summary *summary);
/* Leaves its object open. */
void json_put_legs(FILE *file, const char *prefill_id, const char *decode_id,
		   const int64_t legs_us[LEGS]);
/* A whole value. */
void json_put_handovers(const struct output *output, const struct summary *summary);
