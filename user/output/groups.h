/* What --by, --interval and --slo add to the results. */
#pragma once

#include "output/output.h"

void table_groups(const struct output *output, const struct totals *totals);
/* One flat object for each, with that between them. */
void json_put_groups(FILE *file, const struct totals *totals, const char *separator);
void csv_put_groups(FILE *file, const struct totals *totals);

void table_objectives(const struct output *output, const struct totals *totals);
/* A whole value. */
void json_put_objectives(FILE *file, const struct totals *totals);
