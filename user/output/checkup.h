/* What ttft doctor found. */
#pragma once

#include "output/output.h"
#include "probe/doctor/checkup.h"

void table_checkup(const struct output *output, const struct checkup *checkup, const char *version);
void json_checkup(const struct output *output, const struct checkup *checkup, const char *version);
