/* Prints the findings of a run, as text or as JSON. */
#pragma once

#include "diagnose/wording.h"
#include "output/output.h"

/* Writes the title, the evidence and the advice, wrapped to the table's width. */
void table_finding(const struct output *output, const char *label, const struct cause_text *text);
void table_findings(const struct output *output, const struct totals *totals);
/* Leaves its object open. */
void json_put_blame(FILE *file, const struct blame *blame, const struct cause_text *text);
void json_put_findings(FILE *file, const struct totals *totals);
